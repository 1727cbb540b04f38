# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: notebookgpuquotas.sublet.dev
spec:
  group: sublet.dev
  scope: Namespaced
  names:
    kind: NotebookGpuQuota
    plural: notebookgpuquotas
    singular: notebookgpuquota
    categories:
    - sublet
    shortNames:
    - nbq
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Max
      type: integer
      jsonPath: .spec.maxGpus
    - name: Requested
      type: integer
      jsonPath: .status.gpus.requested
    - name: Held
      type: integer
      jsonPath: .status.gpus.held
    - name: Idle
      type: integer
      jsonPath: .status.gpus.idle
    - name: Lent
      type: integer
      jsonPath: .status.gpus.lent
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Lets a namespace's idle notebooks lend their GPUs to waiting work. An empty spec is a safe
          policy.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              selector:
                properties:
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                    description: Labels that must all be present, with these values.
                  matchExpressions:
                    items:
                      properties:
                        key:
                          description: The label's name.
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                          description: The values for In and NotIn.
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && self.values.size() > 0)
                    type: array
                    description: Requirements that must all hold.
                    maxItems: 64
                type: object
                description: 'The pods that are notebooks. Absent means Kubeflow''s Notebooks and Workspaces, JupyterHub''s
                  servers, and pods labelled sublet.dev/notebook: "true".'
              gpuResource:
                default: nvidia.com/gpu
                description: The extended resource that this quota counts.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: must be an extended resource, such as nvidia.com/gpu
                  rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
              maxGpus:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: The most GPUs that these notebooks hold together. One that starts beyond it gets what
                  is left.
              maxGpusPerNotebook:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: The most GPUs that one replica holds.
              minGpusPerNotebook:
                default: 0
                description: What each replica keeps even when it is idle. One that would start with less waits
                  instead.
                maximum: 2147483647
                minimum: 0
                type: integer
              guaranteedGpus:
                default: 0
                description: Until these notebooks hold this many GPUs together, one that starts displaces preemptible
                  training.
                maximum: 2147483647
                minimum: 0
                type: integer
              idleAfter:
                default: 30m
                description: Quiet time before a notebook's GPUs can be lent.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration of at least one second, such as 90s, 30m or 1h30m
                  rule: self.matches('^(([0-9]{1,6}(?:[.][0-9]{1,3})?)(h|m|s))+$') && duration(self) >= duration('1s')
              warnBefore:
                default: 5m
                description: How long before that its user is warned. At most idleAfter applies, and 0s turns warnings
                  off.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration, such as 0s, 30m or 1h30m
                  rule: self.matches('^(([0-9]{1,6}(?:[.][0-9]{1,3})?)(h|m|s))+$')
              reclaim:
                default: OnDemand
                description: OnDemand lends an idle notebook's GPUs to a job, a batch pod or a notebook that then
                  fits. WhenIdle takes them whether or not one waits, until its user claims them. Never only reports.
                enum:
                - OnDemand
                - WhenIdle
                - Never
                type: string
              action:
                default: Shrink
                description: How a notebook lends. Shrink restarts it with fewer GPUs, usable on the CPU. Stop stops
                  it, unless it must keep minGpusPerNotebook.
                enum:
                - Shrink
                - Stop
                type: string
              state:
                default: Preserve
                description: Preserve lends only if the variables can be saved. BestEffort lends anyway and names
                  what was lost. Discard saves nothing.
                enum:
                - Preserve
                - BestEffort
                - Discard
                type: string
              giveBack:
                default: WhenFree
                description: WhenFree returns the GPUs once they are free and the notebook is quiet. OnRequest waits
                  for its user to claim them.
                enum:
                - WhenFree
                - OnRequest
                type: string
              claimWithin:
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration of at least one second, such as 90s, 30m or 1h30m
                  rule: self.matches('^(([0-9]{1,6}(?:[.][0-9]{1,3})?)(h|m|s))+$') && duration(self) >= duration('1s')
                description: Lends only for work that will end, or can be preempted, within this time of a claim,
                  including its grace period. Sublet places no other work on the lent GPUs. Absent means that any
                  work may use them.
              gpuQuietLimit:
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration of at least one second, such as 90s, 30m or 1h30m
                  rule: self.matches('^(([0-9]{1,6}(?:[.][0-9]{1,3})?)(h|m|s))+$') && duration(self) >= duration('1s')
                description: Lends even a notebook that looks busy, if its GPUs were measured quiet for this long.
                  It needs Prometheus. A busy kernel cannot be saved, so Preserve still spares one.
              maxKeep:
                default: 8h
                description: The most time in any 24 hours for which a user can pin a notebook's GPUs.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration, such as 0s, 30m or 1h30m
                  rule: self.matches('^(([0-9]{1,6}(?:[.][0-9]{1,3})?)(h|m|s))+$')
              evictionWait:
                default: 5m
                description: The longest that an eviction, as by a drain, waits for a notebook's cells and its save.
                  0s saves nothing.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration, such as 0s, 30m or 1h30m
                  rule: self.matches('^(([0-9]{1,6}(?:[.][0-9]{1,3})?)(h|m|s))+$')
            type: object
            x-kubernetes-validations:
            - fieldPath: .minGpusPerNotebook
              message: cannot be more than spec.maxGpus
              rule: '!has(self.maxGpus) || !has(self.minGpusPerNotebook) || self.minGpusPerNotebook <= self.maxGpus'
            - fieldPath: .minGpusPerNotebook
              message: cannot be more than spec.maxGpusPerNotebook
              rule: '!has(self.maxGpusPerNotebook) || !has(self.minGpusPerNotebook) || self.minGpusPerNotebook <=
                self.maxGpusPerNotebook'
            default: {}
            description: Which notebooks lend, when and how.
          status:
            properties:
              gpus:
                properties:
                  requested:
                    description: What the notebooks' pod templates ask for.
                    type: integer
                  held:
                    description: What the notebooks have now.
                    type: integer
                  idle:
                    description: What idle notebooks hold.
                    type: integer
                  lent:
                    description: What the notebooks have lent.
                    type: integer
                type: object
                description: Totals over all the notebooks.
              notebooks:
                description: The notebooks that ask for GPUs, by name.
                items:
                  properties:
                    name:
                      description: The notebook's pod.
                      type: string
                    ownerKind:
                      type: string
                      description: 'What recreates that pod: Deployment, StatefulSet, Notebook, Workspace or JupyterHub.
                        Absent for a bare pod.'
                    ownerName:
                      type: string
                      description: That owner's name, or for JupyterHub the user's.
                    phase:
                      description: What the notebook is doing, as one word.
                      enum:
                      - Waiting
                      - Active
                      - Idle
                      - Saving
                      - Lent
                      - Stopped
                      - Restoring
                      - Unknown
                      type: string
                    gpusRequested:
                      description: What its pod template asks for.
                      type: integer
                    gpusHeld:
                      description: What it has now.
                      type: integer
                    gpusAllowed:
                      type: integer
                      description: The most that it may hold of what it asks for, under the caps of its quota and
                        of the admin's policy.
                    idleSince:
                      format: date-time
                      type: string
                      description: When an idle notebook was last used.
                    reason:
                      description: What keeps it from lending or from being probed, as a CamelCase code. If nothing
                        does, this is its phase.
                      type: string
                    message:
                      description: What it is doing, or what keeps it from lending.
                      type: string
                  required:
                  - name
                  - phase
                  - gpusRequested
                  - gpusHeld
                  type: object
                maxItems: 200
                type: array
              blocked:
                description: Idle GPU time that could not be lent, by cause.
                items:
                  properties:
                    reason:
                      description: What kept idle notebooks from lending.
                      type: string
                    gpuHours:
                      description: The idle GPU-hours that it has cost since the quota was created.
                      type: number
                    cure:
                      description: What would end it.
                      type: string
                  required:
                  - reason
                  - gpuHours
                  - cure
                  type: object
                type: array
              overlaps:
                description: Where quotas select the same notebook, the oldest has it.
                items:
                  properties:
                    quota:
                      description: An older quota.
                      type: string
                    notebooks:
                      description: How many notebooks that this quota selects belong to that one.
                      type: integer
                  required:
                  - quota
                  - notebooks
                  type: object
                type: array
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
            type: object
            description: What the notebooks hold and do.
