{{- define "sublet.selector" -}}
app.kubernetes.io/name: sublet
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "sublet.labels" -}}
{{ include "sublet.selector" . }}
{{- with omit (.Values.commonLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* An object's labels and annotations. Its argument is a list of the root context and the object's own values. */}}
{{- define "sublet.metadata" -}}
{{- $root := index . 0 }}
{{- $own := index . 1 | default dict -}}
labels: {{- merge (include "sublet.selector" $root | fromYaml) ($own.labels | default dict) (include "sublet.labels" $root | fromYaml) | toYaml | nindent 2 }}
{{- with $own.annotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The namespaces that Sublet stays out of, as JSON. Kubernetes's own and the release's are always included. */}}
{{- define "sublet.systemNamespaces" -}}
{{ concat (list "kube-system" "kube-public" "kube-node-lease" .Release.Namespace) .Values.webhook.excludedNamespaces | uniq | toJson }}
{{- end }}

{{- define "sublet.registry" -}}
{{ .Values.image.registry | trimSuffix "/" }}
{{- end }}

{{- define "sublet.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "sublet.image" -}}
{{ include "sublet.registry" . }}/operator:{{ include "sublet.tag" . }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "sublet.serviceAccount" -}}
{{ (.Values.serviceAccount).name | default .Release.Name }}
{{- end }}

{{/* Argo CD runs pre-delete hooks only from 3.3, and post-delete hooks from 2.10. Helm runs both. */}}
{{- define "sublet.uninstallHook" -}}
{{ .Values.uninstall.hook | default (ternary "post-delete" "pre-delete" (.Capabilities.APIVersions.Has "argoproj.io/v1alpha1/Application")) }}
{{- end }}

{{/* `helm upgrade --reuse-values` from an earlier chart brings no `workloads`. */}}
{{- define "sublet.workloadRegistry" -}}
{{ (.Values.workloads).registry | default .Values.image.registry | trimSuffix "/" }}
{{- end }}

{{- define "sublet.workloadTag" -}}
{{ include "sublet.tag" . }}{{ with (.Values.workloads).variant }}-{{ . }}{{ end }}
{{- end }}

{{- define "sublet.notificationSecret" -}}
{{- if .Values.notifications.urlSecret -}}
{{ toYaml .Values.notifications.urlSecret }}
{{- else if .Values.notifications.webhookUrl -}}
{{ dict "name" (printf "%s-notifications" .Release.Name) "key" "url" | toYaml }}
{{- end }}
{{- end }}

{{- define "sublet.config" -}}
{{- $hubs := list }}
{{- range $index, $hub := .Values.jupyterhub }}
{{- $hubs = append $hubs (dict "namespace" $hub.namespace "url" $hub.url "tokenFile" (printf "/etc/sublet/hub-%d" $index)) }}
{{- end -}}
jupyterhub: {{ toJson $hubs }}
{{- with .Values.prometheus.url }}
prometheus:
  url: {{ toJson . }}
  {{- if $.Values.prometheus.tokenSecret }}
  tokenFile: /etc/sublet/prometheus
  {{- end }}
  {{- if and $.Values.prometheus.caSecret $.Values.prometheus.caConfigMap }}
  {{- fail "prometheus.caConfigMap: cannot be set together with prometheus.caSecret" }}
  {{- else if or $.Values.prometheus.caSecret $.Values.prometheus.caConfigMap }}
  caFile: /etc/sublet/prometheus-ca
  {{- end }}
  {{- with $.Values.prometheus.labels }}
  labels: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if eq (toString (.Values.istio).authorizeProbes) "false" }}
authorizeProbes: false
{{- end }}
{{- with .Values.workerDefaults }}
workerDefaults: {{- toYaml . | nindent 2 }}
{{- end }}
{{- if include "sublet.notificationSecret" . }}
notificationUrlFile: /etc/sublet/notifications
{{- end }}
{{- end }}

{{/* Under Istio, a sidecar would refuse the API server's calls of the webhook, and keep the hook's Job from ending. */}}
{{- define "sublet.podLabels" -}}
{{ merge dict (.Values.podLabels | default dict) (.Values.commonLabels | default dict) (dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none") | toYaml }}
{{- end }}

{{/* What the operator's pod and the uninstall hook's have in common. */}}
{{- define "sublet.pod" -}}
{{- $secrets := dict "prometheus" .Values.prometheus.tokenSecret "prometheus-ca" .Values.prometheus.caSecret "notifications" (include "sublet.notificationSecret" . | fromYaml) }}
{{- range $index, $hub := .Values.jupyterhub }}
{{- $_ := set $secrets (printf "hub-%d" $index) $hub.tokenSecret }}
{{- end -}}
serviceAccountName: {{ include "sublet.serviceAccount" . }}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "dnsPolicy" "dnsConfig" "hostAliases" }}
{{- with get $.Values $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
securityContext: {{- mergeOverwrite (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) (.Values.podSecurityContext | default dict) | toYaml | nindent 2 }}
volumes:
  - name: tmp
    emptyDir: {medium: Memory, sizeLimit: 8Mi}
  - name: config
    projected:
      sources:
        - configMap: {name: {{ .Release.Name }}}
        {{- range $path, $secret := $secrets }}
        {{- if $secret }}
        - secret:
            name: {{ toJson $secret.name }}
            optional: true
            items: [{key: {{ toJson $secret.key }}, path: {{ $path }}}]
        {{- end }}
        {{- end }}
        {{- with .Values.prometheus.caConfigMap }}
        - configMap:
            name: {{ toJson .name }}
            optional: true
            items: [{key: {{ toJson .key }}, path: prometheus-ca}]
        {{- end }}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "sublet.container" -}}
image: {{ include "sublet.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- mergeOverwrite (dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL"))) (.Values.securityContext | default dict) | toYaml | nindent 2 }}
{{- with .Values.extraEnv }}
env: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.extraEnvFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: /etc/sublet, readOnly: true}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
