{{- if ne (toString (.Values.admissionPolicy).enabled) "false" }}
# RBAC cannot say "only its own pods" or "everywhere but here". This does, for the operator's account alone.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/eviction, pods/status, services, configmaps, secrets]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments/scale, statefulsets/scale]
        operations: [UPDATE]
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaimtemplates]
        operations: [CREATE]
      - apiGroups: [scheduling.k8s.io]
        apiVersions: [v1]
        resources: [priorityclasses]
        operations: [CREATE]
      - apiGroups: [security.istio.io]
        apiVersions: ["*"]
        resources: [authorizationpolicies]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: by-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "sublet.serviceAccount" . }}'
    - name: not-its-own-objects
      expression: >-
        !(has(request.namespace) && request.namespace == '{{ .Release.Namespace }}'
        && (request.resource.resource + '/' + (has(request.name) ? request.name : '')) in
        ['configmaps/{{ .Release.Name }}-policy-usage', 'deployments/{{ .Release.Name }}'])
    # It may make and delete a hold in its own namespace, but not lift the gate that keeps the hold from running.
    - name: not-a-hold
      expression: >-
        !(has(request.namespace) && request.namespace == '{{ .Release.Namespace }}' && request.kind.kind == 'Pod'
        && (request.operation != 'UPDATE' || (has(request.subResource) && request.subResource == 'status'))
        && [object, oldObject].all(pod, pod == null || (has(dyn(pod).spec.schedulingGates)
        && dyn(pod).spec.schedulingGates.exists(gate, gate.name == 'sublet.dev/hold'))))
    # A placeholder there may run, but only as a pod that waits, with no account, no volume and no privilege.
    - name: not-a-placeholder
      expression: >-
        !(has(request.namespace) && request.namespace == '{{ .Release.Namespace }}' && request.kind.kind == 'Pod'
        && request.name.startsWith('sublet-placeholder-') && (request.operation == 'DELETE'
        || (request.operation == 'CREATE' && [dyn(object).spec].all(spec,
        ['nodeName', 'volumes', 'initContainers', 'hostNetwork', 'hostPID', 'hostIPC'].all(field, !(field in spec))
        && spec.?automountServiceAccountToken == optional.of(false) && spec.?securityContext.?runAsNonRoot == optional.of(true)
        && spec.containers.all(c, c.?securityContext.?allowPrivilegeEscalation == optional.of(false)
        && ['args', 'env', 'envFrom', 'lifecycle', 'livenessProbe', 'readinessProbe', 'startupProbe'].all(field, !(field in c))
        && c.?command == optional.of(['python', '-c',
        'import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); signal.pause()']))))))
    # A placeholder claims its devices through a template.
    - name: not-a-placeholders-template
      expression: >-
        !(has(request.namespace) && request.namespace == '{{ .Release.Namespace }}'
        && request.kind.kind == 'ResourceClaimTemplate' && request.name.startsWith('sublet-placeholder-'))
    # Before it restarts a notebook, the operator sends its next pod as a dry run, which creates nothing.
    - name: not-a-notebook-trial
      expression: >-
        !(request.operation == 'CREATE' && request.resource.resource == 'pods' && has(request.dryRun) && request.dryRun
        && has(object.metadata.annotations) && 'sublet.dev/trial-grant' in object.metadata.annotations)
    # It also sends a notebook's eviction as a dry run. A real one is refused below, because no job owns it.
    - name: not-an-eviction-trial
      expression: "!(request.kind.kind == 'Eviction' && has(request.dryRun) && request.dryRun)"
  variables:
    - {name: pod, expression: "request.resource.resource == 'pods'"}
    - {name: secret, expression: "request.resource.resource == 'secrets'"}
    - name: outputServer
      expression: >-
        request.operation == 'CREATE' && object.metadata.name.startsWith('sublet-output-')
        && has(object.metadata.ownerReferences) && object.metadata.ownerReferences.all(o, o.kind == 'PersistentVolumeClaim')
    - {name: priorityClass, expression: "request.resource.resource == 'priorityclasses'"}
    - {name: meshPolicy, expression: "request.resource.resource == 'authorizationpolicies'"}
  validations:
    - expression: >-
        !variables.meshPolicy || (object.metadata.name.startsWith('sublet-probes-') && dyn(object).spec.action == 'ALLOW'
        && dyn(object).spec.rules.all(rule, has(rule.from) && size(rule.from) == 1 && has(rule.from[0].source.ipBlocks)
        && size(rule.from[0].source.ipBlocks) == 1 && !rule.from[0].source.ipBlocks[0].contains('/')))
      message: Sublet writes only its own AuthorizationPolicies, each of which admits one address
      reason: Forbidden
    - expression: >-
        !variables.priorityClass || (object.metadata.name.startsWith('sublet-worker-')
        && dyn(object).preemptionPolicy == 'Never' && !(has(dyn(object).globalDefault) && dyn(object).globalDefault))
      message: Sublet creates only PriorityClasses for its workers, which never preempt
      reason: Forbidden
    - expression: {{ printf "variables.priorityClass || !(request.namespace in %s)" (include "sublet.systemNamespaces" .) | quote }}
      message: Sublet does nothing in a system namespace
      reason: Forbidden
    - expression: >-
        variables.priorityClass || variables.meshPolicy || request.operation != 'CREATE' || variables.outputServer
        || (has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(o,
        o.kind == 'GpuTrainingJob' && o.apiVersion.startsWith('sublet.dev/') && has(o.controller) && o.controller))
      message: Sublet creates only what a GpuTrainingJob owns, and output servers
      reason: Forbidden
    - expression: "!variables.secret || (variables.outputServer && dyn(object).type == 'Opaque')"
      message: Sublet creates no Secret but the key of an output server
      reason: Forbidden
    - expression: "!variables.pod || request.operation != 'CREATE' || !has(dyn(object).spec.nodeName)"
      message: Sublet leaves binding to kube-scheduler
      reason: Forbidden
    - expression: >-
        !has(request.subResource) || request.subResource != 'status'
        || (!has(dyn(oldObject).spec.nodeName) && dyn(object).status.phase == 'Pending')
      message: Sublet writes the status only of a pod that has no node, to nominate one
      reason: Forbidden
    - expression: >-
        !variables.pod || request.operation != 'UPDATE' || ['containers', 'initContainers'].all(list,
        !(list in dyn(object).spec) || dyn(object).spec[list].map(c, c.image) == dyn(oldObject).spec[list].map(c, c.image))
      message: Sublet does not change what a pod runs
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}
  validationActions: [Deny]
{{- end }}
