# Written by `make generate`. Do not edit.
# It needs the CRDs: kubectl apply -f crds/ -f manifests/install.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: sublet-system
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sublet
  namespace: sublet-system
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: sublet
      app.kubernetes.io/instance: sublet
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sublet
  namespace: sublet-system
  labels:
    app.kubernetes.io/instance: sublet
    app.kubernetes.io/name: sublet
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sublet
  namespace: sublet-system
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
data:
  config.yaml: 'jupyterhub: []

    '
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sublet-policy
  namespace: sublet-system
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
data:
  policy.yaml: '{}

    '
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gputrainingjobs
  - notebookgpuquotas
  - gpuloans
  verbs:
  - list
  - watch
- apiGroups:
  - sublet.dev
  resources:
  - gpuusages
  verbs:
  - list
- apiGroups:
  - sublet.dev
  resources:
  - gpuclusters
  verbs:
  - create
- apiGroups:
  - sublet.dev
  resources:
  - gpuclusters/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - pods
  - nodes
  - persistentvolumes
  - persistentvolumeclaims
  - resourcequotas
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - limitranges
  - serviceaccounts
  - namespaces
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - cluster-autoscaler-status
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - resourceslices
  - resourceclaims
  verbs:
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - node.k8s.io
  resources:
  - runtimeclasses
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - list
  - watch
  - get
  - create
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
  verbs:
  - list
  - watch
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  resourceNames:
  - sublet
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-act
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gputrainingjobs
  verbs:
  - patch
  - delete
- apiGroups:
  - sublet.dev
  resources:
  - gpuloans
  verbs:
  - create
  - delete
- apiGroups:
  - sublet.dev
  resources:
  - gpuusages
  verbs:
  - create
- apiGroups:
  - sublet.dev
  resources:
  - gputrainingjobs/status
  - notebookgpuquotas/status
  - gpuloans/status
  - gpuusages/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - create
  - patch
  - delete
- apiGroups:
  - ''
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - services
  - configmaps
  - events
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - services
  - configmaps
  verbs:
  - get
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaimtemplates
  verbs:
  - get
  - create
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - deployments
  - statefulsets
  verbs:
  - get
- apiGroups:
  - apps
  resources:
  - deployments/scale
  - statefulsets/scale
  verbs:
  - patch
- apiGroups:
  - kubeflow.org
  resources:
  - notebooks
  - workspaces
  verbs:
  - get
  - patch
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - list
- apiGroups:
  - security.istio.io
  resources:
  - authorizationpolicies
  verbs:
  - list
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-view
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-view: 'true'
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-edit: 'true'
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-admin: 'true'
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gputrainingjobs
  - notebookgpuquotas
  - gpuloans
  - gpuusages
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-edit
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-edit: 'true'
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-admin: 'true'
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gputrainingjobs
  verbs:
  - create
  - update
  - patch
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-submit
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gputrainingjobs
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - sublet.dev
  resources:
  - notebookgpuquotas
  - gpuloans
  - gpuusages
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods/log
  - persistentvolumeclaims
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - configmaps
  - secrets
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - persistentvolumeclaims
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-cluster-view
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gpuclusters
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sublet-overview
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
rules:
- apiGroups:
  - sublet.dev
  resources:
  - gputrainingjobs
  - notebookgpuquotas
  - gpuloans
  - gpuusages
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - resourceslices
  - resourceclaims
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sublet-act
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: sublet-act
subjects:
- kind: ServiceAccount
  name: sublet
  namespace: sublet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sublet
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: sublet
subjects:
- kind: ServiceAccount
  name: sublet
  namespace: sublet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sublet-cluster-view
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: sublet-cluster-view
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sublet
  namespace: sublet-system
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - sublet-policy
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - sublet-policy-usage
  verbs:
  - get
  - patch
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - create
  - delete
- apiGroups:
  - ''
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - sublet
  verbs:
  - get
  - patch
- apiGroups:
  - apps
  resources:
  - deployments/scale
  resourceNames:
  - sublet
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sublet
  namespace: sublet-system
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sublet
subjects:
- kind: ServiceAccount
  name: sublet
  namespace: sublet-system
---
apiVersion: v1
kind: Service
metadata:
  name: sublet
  namespace: sublet-system
  labels:
    app.kubernetes.io/instance: sublet
    app.kubernetes.io/name: sublet
spec:
  selector:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
  ports:
  - name: webhook
    port: 443
    targetPort: webhook
  - name: metrics
    port: 9090
    targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sublet
  namespace: sublet-system
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
  annotations:
    sublet.dev/uninstall-hook: pre-delete
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: sublet
      app.kubernetes.io/instance: sublet
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: sublet
        app.kubernetes.io/name: sublet
        istio.io/dataplane-mode: none
        sidecar.istio.io/inject: 'false'
      annotations:
        checksum/config: c41ebfd42c03fd07581b66fe9ef185691244b98b2529864ca6fecaac58ba0bbd
    spec:
      serviceAccountName: sublet
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      volumes:
      - name: tmp
        emptyDir:
          medium: Memory
          sizeLimit: 8Mi
      - name: config
        projected:
          sources:
          - configMap:
              name: sublet
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: sublet
            app.kubernetes.io/instance: sublet
      containers:
      - name: operator
        image: sublet/operator:0.2.0
        imagePullPolicy: IfNotPresent
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: tmp
          mountPath: /tmp
        - name: config
          mountPath: /etc/sublet
          readOnly: true
        args:
        - operator
        - --config=/etc/sublet/config.yaml
        - --policy=sublet-system/sublet-policy
        - --lease=sublet-system/sublet
        - --webhook-port=9443
        - --health-port=8080
        - --metrics-port=9090
        - --log-format=text
        - --webhook-configuration=sublet
        - --workload-registry=sublet
        - --workload-tag=0.2.0
        - --storage-image=sublet/operator:0.2.0
        ports:
        - name: webhook
          containerPort: 9443
        - name: health
          containerPort: 8080
        - name: metrics
          containerPort: 9090
        lifecycle:
          preStop:
            sleep:
              seconds: 3
        startupProbe:
          httpGet:
            path: /readyz
            port: webhook
            scheme: HTTPS
          periodSeconds: 1
          failureThreshold: 300
        readinessProbe:
          httpGet:
            path: /readyz
            port: webhook
            scheme: HTTPS
          timeoutSeconds: 5
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          timeoutSeconds: 10
          periodSeconds: 20
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: sublet
  labels:
    app.kubernetes.io/instance: sublet
    app.kubernetes.io/name: sublet
  annotations:
    admissions.enforcer/disabled: 'true'
webhooks:
- name: grants.sublet.dev
  admissionReviewVersions:
  - v1
  sideEffects: NoneOnDryRun
  failurePolicy: Ignore
  timeoutSeconds: 5
  clientConfig:
    service:
      name: sublet
      namespace: sublet-system
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - kube-public
      - kube-node-lease
      - sublet-system
    - key: kubernetes.azure.com/managedby
      operator: NotIn
      values:
      - aks
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods/eviction
    operations:
    - CREATE
  - apiGroups:
    - sublet.dev
    apiVersions:
    - v1alpha1
    resources:
    - gpuloans
    operations:
    - CREATE
  matchConditions:
  - name: could-be-a-notebook-with-gpus
    expression: 'request.kind.kind == ''Eviction'' ? !request.dryRun : request.kind.kind == ''GpuLoan'' ? request.dryRun
      : !(has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(o, o.kind == ''GpuTrainingJob''
      && has(o.controller) && o.controller)) && (has(object.metadata.annotations) && ''hub.jupyter.org/username''
      in object.metadata.annotations || object.spec.containers.exists(c, has(c.resources) && has(c.resources.limits)
      && c.resources.limits.exists(name, name.contains(''/''))))'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      - pods/eviction
      - pods/status
      - services
      - configmaps
      - secrets
      operations:
      - CREATE
      - UPDATE
      - DELETE
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - deployments/scale
      - statefulsets/scale
      operations:
      - UPDATE
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - v1
      resources:
      - resourceclaimtemplates
      operations:
      - CREATE
    - apiGroups:
      - scheduling.k8s.io
      apiVersions:
      - v1
      resources:
      - priorityclasses
      operations:
      - CREATE
    - apiGroups:
      - security.istio.io
      apiVersions:
      - '*'
      resources:
      - authorizationpolicies
      operations:
      - CREATE
      - UPDATE
  matchConditions:
  - name: by-the-operator
    expression: request.userInfo.username == 'system:serviceaccount:sublet-system:sublet'
  - name: not-its-own-objects
    expression: '!(has(request.namespace) && request.namespace == ''sublet-system'' && (request.resource.resource
      + ''/'' + (has(request.name) ? request.name : '''')) in [''configmaps/sublet-policy-usage'', ''deployments/sublet''])'
  - name: not-a-hold
    expression: '!(has(request.namespace) && request.namespace == ''sublet-system'' && request.kind.kind == ''Pod''
      && (request.operation != ''UPDATE'' || (has(request.subResource) && request.subResource == ''status'')) &&
      [object, oldObject].all(pod, pod == null || (has(dyn(pod).spec.schedulingGates) && dyn(pod).spec.schedulingGates.exists(gate,
      gate.name == ''sublet.dev/hold''))))'
  - name: not-a-placeholder
    expression: '!(has(request.namespace) && request.namespace == ''sublet-system'' && request.kind.kind == ''Pod''
      && request.name.startsWith(''sublet-placeholder-'') && (request.operation == ''DELETE'' || (request.operation
      == ''CREATE'' && [dyn(object).spec].all(spec, [''nodeName'', ''volumes'', ''initContainers'', ''hostNetwork'',
      ''hostPID'', ''hostIPC''].all(field, !(field in spec)) && spec.?automountServiceAccountToken == optional.of(false)
      && spec.?securityContext.?runAsNonRoot == optional.of(true) && spec.containers.all(c, c.?securityContext.?allowPrivilegeEscalation
      == optional.of(false) && [''args'', ''env'', ''envFrom'', ''lifecycle'', ''livenessProbe'', ''readinessProbe'',
      ''startupProbe''].all(field, !(field in c)) && c.?command == optional.of([''python'', ''-c'', ''import signal,
      sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); signal.pause()'']))))))'
  - name: not-a-placeholders-template
    expression: '!(has(request.namespace) && request.namespace == ''sublet-system'' && request.kind.kind == ''ResourceClaimTemplate''
      && request.name.startsWith(''sublet-placeholder-''))'
  - name: not-a-notebook-trial
    expression: '!(request.operation == ''CREATE'' && request.resource.resource == ''pods'' && has(request.dryRun)
      && request.dryRun && has(object.metadata.annotations) && ''sublet.dev/trial-grant'' in object.metadata.annotations)'
  - name: not-an-eviction-trial
    expression: '!(request.kind.kind == ''Eviction'' && has(request.dryRun) && request.dryRun)'
  variables:
  - name: pod
    expression: request.resource.resource == 'pods'
  - name: secret
    expression: request.resource.resource == 'secrets'
  - name: outputServer
    expression: request.operation == 'CREATE' && object.metadata.name.startsWith('sublet-output-') && has(object.metadata.ownerReferences)
      && object.metadata.ownerReferences.all(o, o.kind == 'PersistentVolumeClaim')
  - name: priorityClass
    expression: request.resource.resource == 'priorityclasses'
  - name: meshPolicy
    expression: request.resource.resource == 'authorizationpolicies'
  validations:
  - expression: '!variables.meshPolicy || (object.metadata.name.startsWith(''sublet-probes-'') && dyn(object).spec.action
      == ''ALLOW'' && dyn(object).spec.rules.all(rule, has(rule.from) && size(rule.from) == 1 && has(rule.from[0].source.ipBlocks)
      && size(rule.from[0].source.ipBlocks) == 1 && !rule.from[0].source.ipBlocks[0].contains(''/'')))'
    message: Sublet writes only its own AuthorizationPolicies, each of which admits one address
    reason: Forbidden
  - expression: '!variables.priorityClass || (object.metadata.name.startsWith(''sublet-worker-'') && dyn(object).preemptionPolicy
      == ''Never'' && !(has(dyn(object).globalDefault) && dyn(object).globalDefault))'
    message: Sublet creates only PriorityClasses for its workers, which never preempt
    reason: Forbidden
  - expression: variables.priorityClass || !(request.namespace in ["kube-system","kube-public","kube-node-lease","sublet-system"])
    message: Sublet does nothing in a system namespace
    reason: Forbidden
  - expression: variables.priorityClass || variables.meshPolicy || request.operation != 'CREATE' || variables.outputServer
      || (has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(o, o.kind == 'GpuTrainingJob'
      && o.apiVersion.startsWith('sublet.dev/') && has(o.controller) && o.controller))
    message: Sublet creates only what a GpuTrainingJob owns, and output servers
    reason: Forbidden
  - expression: '!variables.secret || (variables.outputServer && dyn(object).type == ''Opaque'')'
    message: Sublet creates no Secret but the key of an output server
    reason: Forbidden
  - expression: '!variables.pod || request.operation != ''CREATE'' || !has(dyn(object).spec.nodeName)'
    message: Sublet leaves binding to kube-scheduler
    reason: Forbidden
  - expression: '!has(request.subResource) || request.subResource != ''status'' || (!has(dyn(oldObject).spec.nodeName)
      && dyn(object).status.phase == ''Pending'')'
    message: Sublet writes the status only of a pod that has no node, to nominate one
    reason: Forbidden
  - expression: '!variables.pod || request.operation != ''UPDATE'' || [''containers'', ''initContainers''].all(list,
      !(list in dyn(object).spec) || dyn(object).spec[list].map(c, c.image) == dyn(oldObject).spec[list].map(c,
      c.image))'
    message: Sublet does not change what a pod runs
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-keep-crds
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - apiextensions.k8s.io
      apiVersions:
      - v1
      resources:
      - customresourcedefinitions
      resourceNames:
      - gputrainingjobs.sublet.dev
      - notebookgpuquotas.sublet.dev
      - gpuloans.sublet.dev
      - gpuusages.sublet.dev
      - gpuclusters.sublet.dev
      operations:
      - DELETE
  validations:
  - expression: 'false'
    message: this would delete every object of that kind, such as running jobs and the records of lent notebooks.
      If you mean to, first run `kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding sublet-keep-crds`
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
spec:
  policyName: sublet
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-keep-crds
  labels:
    app.kubernetes.io/name: sublet
    app.kubernetes.io/instance: sublet
spec:
  policyName: sublet-keep-crds
  validationActions:
  - Deny
