{{- if ne (toString (.Values.admissionPolicy).enabled) "false" }}
# Deleting a CRD deletes all its objects. This stops that happening by accident: through a manifest that lists the CRDs
# beside the operator, or a GitOps tool that prunes them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-keep-crds
  labels: {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        resourceNames: [gputrainingjobs.sublet.dev, notebookgpuquotas.sublet.dev, gpuloans.sublet.dev, gpuusages.sublet.dev, gpuclusters.sublet.dev]
        operations: [DELETE]
  validations:
    - expression: "false"
      message: >-
        this would delete every object of that kind, such as running jobs and the records of lent notebooks. If you mean
        to, first run `kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding {{ .Release.Name }}-keep-crds`
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-keep-crds
  labels: {{- include "sublet.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-keep-crds
  validationActions: [Deny]
{{- end }}
