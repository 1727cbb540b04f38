{{- if ne (toString (.Values.serviceAccount).create) "false" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "sublet.serviceAccount" . }}
  namespace: {{ .Release.Namespace }}
  {{- include "sublet.metadata" (list . .Values.serviceAccount) | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
# What it reads everywhere, because every pod takes room from a node.
rules:
  - apiGroups: [sublet.dev]
    resources: [gputrainingjobs, notebookgpuquotas, gpuloans]
    verbs: [list, watch]
  - apiGroups: [sublet.dev]
    resources: [gpuusages]
    verbs: [list]
  - apiGroups: [sublet.dev]
    resources: [gpuclusters]
    verbs: [create]
  - apiGroups: [sublet.dev]
    resources: [gpuclusters/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods, nodes, persistentvolumes, persistentvolumeclaims, resourcequotas]
    verbs: [list, watch]
  # A change to one of these can change what admission makes of a pod.
  - apiGroups: [""]
    resources: [limitranges, serviceaccounts, namespaces]
    verbs: [list, watch]
  # Only to learn whether the cluster autoscaler runs.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims]
    verbs: [list, watch]
  # A Job's deadline bounds how long its pods keep what they borrow.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch, get, create] # it makes copies of the default class that never preempt
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-act
  labels: {{- include "sublet.labels" . | nindent 4 }}
# What it does, everywhere or in the listed namespaces.
rules:
  - apiGroups: [sublet.dev]
    resources: [gputrainingjobs]
    verbs: [patch, delete]
  - apiGroups: [sublet.dev]
    resources: [gpuloans]
    verbs: [create, delete]
  - apiGroups: [sublet.dev]
    resources: [gpuusages]
    verbs: [create]
  - apiGroups: [sublet.dev]
    resources: [gputrainingjobs/status, notebookgpuquotas/status, gpuloans/status, gpuusages/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create, patch, delete]
  # Only to nominate a Pending pod to the node where room has been made for it.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Only as a dry run, to learn whether a PodDisruptionBudget holds up a notebook's eviction.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [services, configmaps, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [services, configmaps]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [get, create]
  # Only the key of an output server. It cannot read any Secret back.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # A kubelet's FailedMount Event shows that a notebook's Secret has gone.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get]
  # Only for action: Stop.
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale]
    verbs: [patch]
  - apiGroups: [kubeflow.org]
    resources: [notebooks, workspaces]
    verbs: [get, patch]
  # The StatefulSet of a Workspace, and of some Notebooks, has a generated name.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list]
  {{- if ne (toString (.Values.istio).authorizeProbes) "false" }}
  # It lets its own probes through the sidecars of notebooks.
  - apiGroups: [security.istio.io]
    resources: [authorizationpolicies]
    verbs: [list, create, patch]
  {{- end }}
{{- range .Values.namespaces | default (list "") | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ $.Release.Name }}-act
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "sublet.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $.Release.Name }}-act
subjects:
  - kind: ServiceAccount
    name: {{ include "sublet.serviceAccount" $ }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "sublet.serviceAccount" . }}
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["{{ .Release.Name }}-policy"]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["{{ .Release.Name }}-policy-usage"]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  # The holds and the placeholders, which only take room.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [get, patch]
  # The uninstall hook stops the operator first.
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "sublet.serviceAccount" . }}
    namespace: {{ .Release.Namespace }}
