# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gputrainingjobs.sublet.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: sublet.dev
  scope: Namespaced
  names:
    kind: GpuTrainingJob
    plural: gputrainingjobs
    singular: gputrainingjob
    categories:
    - sublet
    shortNames:
    - gtj
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Workers
      type: integer
      jsonPath: .spec.workers
    - name: GPUs
      type: integer
      jsonPath: .status.gpus.requested
    - name: Restarts
      type: integer
      jsonPath: .status.restarts
    - name: Position
      type: integer
      jsonPath: .status.position
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: Distributed training, run as a gang of pods that are admitted all together or not at all.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              framework:
                enum:
                - pytorch
                - tensorflow
                - horovod
                - plain
                type: string
                description: How the workers find each other. `plain` runs the command as it is, with RANK, WORLD_SIZE,
                  MASTER_ADDR and MASTER_PORT set.
              workload:
                enum:
                - gpu-check
                - pytorch-images
                - horovod-images
                - horovod-benchmark
                - tensorflow-textsum
                - tensorflow-benchmark
                - spacy-train
                - rapids-aggregate
                - rapids-benchmark
                type: string
                description: A bundled workload. It supplies the framework, image and command.
              image:
                minLength: 1
                type: string
                description: The image that the workers run.
              command:
                items:
                  type: string
                minItems: 1
                type: array
                description: The training command, as on a container. Without it the image's entrypoint runs once
                  in each worker.
              args:
                items:
                  type: string
                type: array
                description: Arguments for the command.
              code:
                properties:
                  configMapName:
                    maxLength: 253
                    minLength: 1
                    type: string
                    description: A ConfigMap in the job's namespace, with the files as an archive in binaryData["code.tar.gz"].
                  sha256:
                    maxLength: 64
                    pattern: ^[0-9a-f]{64}$
                    type: string
                    description: In place of a ConfigMap, the digest of an archive that `sublet run` has put in
                      the job's output folder.
                  requirements:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: A file in the archive. pip installs what it lists on top of the image's packages.
                type: object
                description: Files to unpack in /workspace, where the command then runs. Without an image, the framework's
                  bundled one is used. `sublet run` fills this in.
              env:
                items:
                  properties:
                    name:
                      description: The variable's name.
                      type: string
                    value:
                      description: Its value. Quote numbers.
                      type: string
                    valueFrom:
                      description: Where its value comes from, as on a container.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  type: object
                type: array
                description: Environment variables for every process, as on a container.
              resources:
                properties:
                  requests:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    description: What the container is guaranteed.
                    maxProperties: 32
                    type: object
                  limits:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    description: The most that the container may use.
                    maxProperties: 32
                    type: object
                type: object
                description: Each worker's CPU, memory and other resources, as on a container. GPUs go in gpusPerWorker.
              workers:
                default: 1
                description: Pods in the gang. They are admitted all together or not at all.
                maximum: 1024
                minimum: 1
                type: integer
              minWorkers:
                maximum: 1024
                minimum: 1
                type: integer
                description: 'Makes the gang elastic: it runs with any size from this to `workers`, and restarts
                  from its checkpoint to change size. It must be preemptible. Absent means `workers`.'
              gpusPerWorker:
                default: 1
                description: GPUs for each worker. 0 runs the same job on CPUs.
                maximum: 64
                minimum: 0
                type: integer
              gpuResource:
                default: nvidia.com/gpu
                description: The extended resource that gpusPerWorker counts, such as a MIG profile or amd.com/gpu.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: must be an extended resource, such as nvidia.com/gpu
                  rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')
              gpuDeviceClass:
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: must be the name of a DeviceClass, such as gpu.nvidia.com
                  rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                description: Takes the GPUs from this DeviceClass of Dynamic Resource Allocation, in place of gpuResource.
                  Each worker gets a ResourceClaim of its own.
              processes:
                default: PerGpu
                description: 'For pytorch and horovod: one process for each GPU, or one that owns all of a worker''s
                  GPUs.'
                enum:
                - PerGpu
                - PerWorker
                type: string
              template:
                properties:
                  metadata:
                    description: Labels and annotations for the worker pods.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: A pod spec.
                    properties:
                      containers:
                        description: Its containers.
                        items:
                          properties:
                            name:
                              description: '`trainer` for the worker.'
                              maxLength: 63
                              type: string
                            image:
                              description: The container's image.
                              type: string
                            command:
                              description: The container's command.
                              items:
                                type: string
                              type: array
                            resources:
                              description: The container's resources, without GPUs.
                              properties:
                                requests:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                  description: What the container is guaranteed.
                                  maxProperties: 32
                                  type: object
                                limits:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                  description: The most that the container may use.
                                  maxProperties: 32
                                  type: object
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 32
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: A pod template to start from. Its container `trainer` is the worker.
              checkpoint:
                properties:
                  claimName:
                    description: A PersistentVolumeClaim in the job's namespace.
                    maxLength: 253
                    minLength: 1
                    type: string
                  subPath:
                    maxLength: 255
                    minLength: 1
                    type: string
                    description: The folder of the claim that becomes $SUBLET_CHECKPOINT_DIR, or `.` for its root.
                      By default it is the job's name and a hash of its workload, command, arguments, variables
                      and code.
                    x-kubernetes-validations:
                    - message: must be a folder inside the claim, with no leading / and no ..
                      rule: '!self.startsWith(''/'') && !self.matches(''(^|/)[.][.](/|$)'')'
                required:
                - claimName
                type: object
                description: A folder of a volume that is mounted in every worker at $SUBLET_CHECKPOINT_DIR.
              output:
                properties:
                  claimName:
                    description: A PersistentVolumeClaim in the job's namespace. It can be ReadWriteOnce, because
                      workers need not mount it.
                    maxLength: 253
                    minLength: 1
                    type: string
                  subPath:
                    maxLength: 255
                    minLength: 1
                    type: string
                    description: A folder of the claim. By default it is the job's name.
                    x-kubernetes-validations:
                    - message: must be a folder inside the claim, with no leading / and no ..
                      rule: '!self.startsWith(''/'') && !self.matches(''(^|/)[.][.](/|$)'')'
                required:
                - claimName
                type: object
                description: Where the workers' logs, and the files that they write in their working directory,
                  are kept. It needs a command, and Python 3.9 or later in the image. It does not make the job preemptible.
              after:
                items:
                  maxLength: 63
                  minLength: 1
                  type: string
                maxItems: 1000
                type: array
                description: Jobs in its namespace that must succeed first. If one fails or is deleted unfinished,
                  this one fails.
              concurrency:
                properties:
                  group:
                    description: A name that the jobs share.
                    maxLength: 253
                    minLength: 1
                    type: string
                  max:
                    description: The job starts only while fewer than this many jobs of the group run in its namespace.
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                required:
                - group
                - max
                type: object
                description: Limits how many jobs of a group run at once. They start in the order of their creation.
              priorityClassName:
                maxLength: 253
                minLength: 1
                type: string
                description: A PriorityClass. It orders the queue and decides whom the job may preempt, and is not
                  put on the pods.
              preemptible:
                type: boolean
                description: Whether the job can be stopped to make room, and resumed later. Absent means true if
                  it has a checkpoint.
              backoffLimit:
                default: 3
                description: How often the gang restarts after its own failures. Eviction, preemption and node loss
                  are not counted.
                maximum: 2147483647
                minimum: 0
                type: integer
              startupDeadlineSeconds:
                default: 900
                description: A gang that is not running this long after its admission is released and tried again.
                  New nodes that it asks for have as long to come.
                maximum: 2147483647
                minimum: 1
                type: integer
              activeDeadlineSeconds:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: The job fails after being admitted for this long, over all its attempts. Suspending
                  it resets the count.
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: The job and its pods are deleted this long after it ends.
              suspend:
                default: false
                description: Stops the workers and keeps the job out of the queue until it is false again.
                type: boolean
              cancel:
                type: boolean
                description: Stops the job for good. It fails with the reason Cancelled, and keeps its record, logs
                  and files.
              gpuCheck:
                default: Warn
                description: 'What to do when the framework cannot see its GPUs: report it, fail the job, or do
                  not look.'
                enum:
                - Warn
                - Fail
                - Skip
                type: string
            type: object
            x-kubernetes-validations:
            - fieldPath: .image
              message: set spec.image, or spec.workload for a bundled one
              rule: has(self.workload) || has(self.code) || has(self.image) || (has(self.template) && has(self.template.spec)
                && has(self.template.spec.containers) && self.template.spec.containers.exists(c, c.name == 'trainer'
                && has(c.image)))
            - fieldPath: .command
              message: a job with spec.code needs spec.command, which runs where the files are
              rule: '!has(self.code) || has(self.workload) || has(self.command) || (has(self.template) && has(self.template.spec)
                && has(self.template.spec.containers) && self.template.spec.containers.exists(c, c.name == ''trainer''
                && has(c.command)))'
            - fieldPath: .framework
              message: set spec.framework to pytorch, tensorflow, horovod or plain, or spec.workload for a bundled
                workload
              rule: has(self.workload) || has(self.framework)
            - fieldPath: .framework
              message: the workload gpu-check runs on pytorch; remove spec.framework
              rule: '!has(self.workload) || self.workload != ''gpu-check'' || !has(self.framework) || self.framework
                == ''pytorch'''
            - fieldPath: .framework
              message: the workload pytorch-images runs on pytorch; remove spec.framework
              rule: '!has(self.workload) || self.workload != ''pytorch-images'' || !has(self.framework) || self.framework
                == ''pytorch'''
            - fieldPath: .framework
              message: the workload horovod-images runs on horovod; remove spec.framework
              rule: '!has(self.workload) || self.workload != ''horovod-images'' || !has(self.framework) || self.framework
                == ''horovod'''
            - fieldPath: .framework
              message: the workload horovod-benchmark runs on horovod; remove spec.framework
              rule: '!has(self.workload) || self.workload != ''horovod-benchmark'' || !has(self.framework) || self.framework
                == ''horovod'''
            - fieldPath: .framework
              message: the workload tensorflow-textsum runs on tensorflow; remove spec.framework
              rule: '!has(self.workload) || self.workload != ''tensorflow-textsum'' || !has(self.framework) || self.framework
                == ''tensorflow'''
            - fieldPath: .framework
              message: the workload tensorflow-benchmark runs on tensorflow; remove spec.framework
              rule: '!has(self.workload) || self.workload != ''tensorflow-benchmark'' || !has(self.framework) ||
                self.framework == ''tensorflow'''
            - fieldPath: .framework
              message: the workload spacy-train runs on plain; remove spec.framework
              rule: '!has(self.workload) || self.workload != ''spacy-train'' || !has(self.framework) || self.framework
                == ''plain'''
            - fieldPath: .framework
              message: the workload rapids-aggregate runs on plain; remove spec.framework
              rule: '!has(self.workload) || self.workload != ''rapids-aggregate'' || !has(self.framework) || self.framework
                == ''plain'''
            - fieldPath: .framework
              message: the workload rapids-benchmark runs on plain; remove spec.framework
              rule: '!has(self.workload) || self.workload != ''rapids-benchmark'' || !has(self.framework) || self.framework
                == ''plain'''
            - fieldPath: .command
              message: a horovod job needs spec.command, which Sublet starts once for each rank
              rule: has(self.workload) || !has(self.framework) || self.framework != 'horovod' || has(self.command)
                || (has(self.template) && has(self.template.spec) && has(self.template.spec.containers) && self.template.spec.containers.exists(c,
                c.name == 'trainer' && has(c.command)))
            - fieldPath: .code
              message: needs configMapName, or else sha256 and spec.output
              rule: '!has(self.code) || (has(self.code.sha256) ? has(self.output) && !has(self.code.configMapName)
                : has(self.code.configMapName))'
            - fieldPath: .output
              message: needs spec.command, because Sublet cannot watch an image's own entrypoint
              rule: '!has(self.output) || has(self.workload) || has(self.command) || (has(self.template) && has(self.template.spec)
                && has(self.template.spec.containers) && self.template.spec.containers.exists(c, c.name == ''trainer''
                && has(c.command)))'
            - fieldPath: .minWorkers
              message: cannot be more than spec.workers
              rule: '!has(self.minWorkers) || self.minWorkers <= self.workers'
            - fieldPath: .minWorkers
              message: a gang restarts to change its size, so it must be preemptible; give it spec.checkpoint
              rule: '!has(self.minWorkers) || self.minWorkers >= self.workers || (has(self.preemptible) ? self.preemptible
                : has(self.checkpoint))'
            - fieldPath: .gpuDeviceClass
              message: takes the place of spec.gpuResource; remove one of them
              rule: '!has(self.gpuDeviceClass) || self.gpuResource == ''nvidia.com/gpu'''
            - fieldPath: .gpusPerWorker
              message: can be at most 32 with spec.gpuDeviceClass, because a claim gets no more devices
              rule: '!has(self.gpuDeviceClass) || self.gpusPerWorker <= 32'
            - fieldPath: .resources
              message: GPUs cannot be requested here; set spec.gpusPerWorker
              rule: '!(has(self.resources) && ((has(self.resources.limits) && (self.gpuResource in self.resources.limits
                || ''nvidia.com/gpu'' in self.resources.limits)) || (has(self.resources.requests) && (self.gpuResource
                in self.resources.requests || ''nvidia.com/gpu'' in self.resources.requests))))'
            - fieldPath: .template
              message: GPUs cannot be requested here; set spec.gpusPerWorker
              rule: '!(has(self.template) && has(self.template.spec) && has(self.template.spec.containers)) || !self.template.spec.containers.exists(c,
                (has(c.resources) && ((has(c.resources.limits) && (self.gpuResource in c.resources.limits || ''nvidia.com/gpu''
                in c.resources.limits)) || (has(c.resources.requests) && (self.gpuResource in c.resources.requests
                || ''nvidia.com/gpu'' in c.resources.requests)))))'
            - fieldPath: .framework
              message: is immutable; delete the job and create it again
              rule: 'has(self.framework) ? has(oldSelf.framework) && self.framework == oldSelf.framework : !has(oldSelf.framework)'
            - fieldPath: .workload
              message: is immutable; delete the job and create it again
              rule: 'has(self.workload) ? has(oldSelf.workload) && self.workload == oldSelf.workload : !has(oldSelf.workload)'
            - fieldPath: .image
              message: is immutable; delete the job and create it again
              rule: 'has(self.image) ? has(oldSelf.image) && self.image == oldSelf.image : !has(oldSelf.image)'
            - fieldPath: .command
              message: is immutable; delete the job and create it again
              rule: 'has(self.command) ? has(oldSelf.command) && self.command == oldSelf.command : !has(oldSelf.command)'
            - fieldPath: .args
              message: is immutable; delete the job and create it again
              rule: 'has(self.args) ? has(oldSelf.args) && self.args == oldSelf.args : !has(oldSelf.args)'
            - fieldPath: .code
              message: is immutable; delete the job and create it again
              rule: 'has(self.code) ? has(oldSelf.code) && self.code == oldSelf.code : !has(oldSelf.code)'
            - fieldPath: .env
              message: is immutable; delete the job and create it again
              rule: 'has(self.env) ? has(oldSelf.env) && self.env == oldSelf.env : !has(oldSelf.env)'
            - fieldPath: .resources
              message: is immutable; delete the job and create it again
              rule: 'has(self.resources) ? has(oldSelf.resources) && self.resources == oldSelf.resources : !has(oldSelf.resources)'
            - fieldPath: .template
              message: is immutable; delete the job and create it again
              rule: 'has(self.template) ? has(oldSelf.template) && self.template == oldSelf.template : !has(oldSelf.template)'
            - fieldPath: .checkpoint
              message: is immutable; delete the job and create it again
              rule: 'has(self.checkpoint) ? has(oldSelf.checkpoint) && self.checkpoint == oldSelf.checkpoint : !has(oldSelf.checkpoint)'
            - fieldPath: .workers
              message: is immutable; delete the job and create it again
              rule: 'has(self.workers) ? has(oldSelf.workers) && self.workers == oldSelf.workers : !has(oldSelf.workers)'
            - fieldPath: .minWorkers
              message: is immutable; delete the job and create it again
              rule: 'has(self.minWorkers) ? has(oldSelf.minWorkers) && self.minWorkers == oldSelf.minWorkers : !has(oldSelf.minWorkers)'
            - fieldPath: .gpusPerWorker
              message: is immutable; delete the job and create it again
              rule: 'has(self.gpusPerWorker) ? has(oldSelf.gpusPerWorker) && self.gpusPerWorker == oldSelf.gpusPerWorker
                : !has(oldSelf.gpusPerWorker)'
            - fieldPath: .gpuResource
              message: is immutable; delete the job and create it again
              rule: 'has(self.gpuResource) ? has(oldSelf.gpuResource) && self.gpuResource == oldSelf.gpuResource
                : !has(oldSelf.gpuResource)'
            - fieldPath: .processes
              message: is immutable; delete the job and create it again
              rule: 'has(self.processes) ? has(oldSelf.processes) && self.processes == oldSelf.processes : !has(oldSelf.processes)'
            - fieldPath: .gpuCheck
              message: is immutable; delete the job and create it again
              rule: 'has(self.gpuCheck) ? has(oldSelf.gpuCheck) && self.gpuCheck == oldSelf.gpuCheck : !has(oldSelf.gpuCheck)'
            - fieldPath: .preemptible
              message: is immutable; delete the job and create it again
              rule: 'has(self.preemptible) ? has(oldSelf.preemptible) && self.preemptible == oldSelf.preemptible
                : !has(oldSelf.preemptible)'
            - fieldPath: .output
              message: is immutable; delete the job and create it again
              rule: 'has(self.output) ? has(oldSelf.output) && self.output == oldSelf.output : !has(oldSelf.output)'
            - fieldPath: .after
              message: is immutable; delete the job and create it again
              rule: 'has(self.after) ? has(oldSelf.after) && self.after == oldSelf.after : !has(oldSelf.after)'
            - fieldPath: .gpuDeviceClass
              message: is immutable; delete the job and create it again
              rule: 'has(self.gpuDeviceClass) ? has(oldSelf.gpuDeviceClass) && self.gpuDeviceClass == oldSelf.gpuDeviceClass
                : !has(oldSelf.gpuDeviceClass)'
            description: What to run.
          status:
            properties:
              phase:
                enum:
                - Queued
                - Starting
                - Running
                - Succeeded
                - Failed
                - Suspended
                type: string
                description: The job's phase.
              reason:
                description: Why the job is in this phase, as a CamelCase code.
                type: string
              message:
                description: Why the job is in this phase, as a sentence that names what to change or what it waits
                  for.
                type: string
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              gpus:
                properties:
                  requested:
                    description: workers times gpusPerWorker.
                    type: integer
                  allocated:
                    description: The GPUs that Kubernetes gave to the current gang, or to the last gang of a finished
                      job.
                    type: integer
                  visible:
                    type: integer
                    description: The GPUs that the framework sees in the pods. Absent when unknown.
                  used:
                    type: integer
                    description: GPUs on which NVML has shown work. Absent when unknown.
                type: object
                description: How many GPUs the job requested, was allocated, sees and uses.
              conditions:
                description: Admitted, GpusUsable, ProgressSaved, Complete and Failed.
                items:
                  properties:
                    type:
                      description: The condition's name.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, as a CamelCase code.
                      type: string
                    message:
                      description: The cause, as a sentence.
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When the status last changed.
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              workers:
                type: integer
                description: The size of the current gang, or of the last gang of a finished job.
              position:
                type: integer
                description: The job's place in the cluster's queue. Beyond 20 this is an upper bound, so that it
                  seldom changes.
              estimatedStart:
                format: date-time
                type: string
                description: When a queued job should start. Absent when there is no basis for a figure.
              reserved:
                type: boolean
                description: True while capacity is reserved for the job as it becomes free.
              needsNotebooks:
                description: Notebooks in the job's namespace that must lend their GPUs before it can start, whatever
                  else ends.
                items:
                  type: string
                maxItems: 64
                type: array
              awaited:
                additionalProperties:
                  type: string
                description: For each job in spec.after that has been seen, its uid, or Succeeded.
                type: object
              backfills:
                description: The uid and attempt of each job whose reserved capacity the current gang is backfilling.
                  `claimWithin` stands for notebooks that have lent GPUs on that condition.
                items:
                  type: string
                maxItems: 8
                type: array
              preemption:
                properties:
                  forJob:
                    type: string
                    description: The uid and attempt of the job that this one was preempted for. Absent if it was
                      for a notebook.
                  graceSeconds:
                    description: The longest time that the workers get to stop.
                    type: integer
                  cause:
                    type: string
                    description: Move, Shrink, Grow or TimeSlice. Absent if the job was preempted outright.
                  nodes:
                    description: For a move or a resize, the node that is kept for each worker of the next gang.
                    items:
                      type: string
                    type: array
                required:
                - graceSeconds
                type: object
                description: Present from the job's preemption until it is admitted again.
              restarts:
                description: Gang restarts, whatever their cause.
                type: integer
              moves:
                description: The restarts that moved it to make room for a larger gang.
                type: integer
              shrinks:
                description: The restarts in which it gave up workers.
                type: integer
              yieldTime:
                format: date-time
                type: string
                description: When it was last stopped at the end of a time slice.
              lastCheckpointTime:
                format: date-time
                type: string
                description: When it was last seen to write a checkpoint. While it runs, this can be 10 minutes
                  out of date.
              failures:
                description: The job's own failures, which count against backoffLimit.
                type: integer
              failure:
                properties:
                  worker:
                    description: The worker's index.
                    type: integer
                  pod:
                    description: The worker's pod, which is kept for `kubectl logs`. Empty if it was deleted to
                      make room in a ResourceQuota.
                    type: string
                  reason:
                    description: Why the worker ended, such as Error or OOMKilled.
                    type: string
                  exitCode:
                    type: integer
                    description: The worker's exit code.
                  output:
                    description: The worker's last lines of output.
                    type: string
                required:
                - worker
                - pod
                - reason
                type: object
                description: The worker that failed first in the latest failure.
              result:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: The JSON object that worker 0 of a job that succeeded wrote to $SUBLET_RESULT_FILE.
              checkpoint:
                properties:
                  claimName:
                    description: A PersistentVolumeClaim in the job's namespace.
                    maxLength: 253
                    minLength: 1
                    type: string
                  subPath:
                    maxLength: 255
                    minLength: 1
                    type: string
                    description: The folder of the claim that becomes $SUBLET_CHECKPOINT_DIR, or `.` for its root.
                      By default it is the job's name and a hash of its workload, command, arguments, variables
                      and code.
                    x-kubernetes-validations:
                    - message: must be a folder inside the claim, with no leading / and no ..
                      rule: '!self.startsWith(''/'') && !self.matches(''(^|/)[.][.](/|$)'')'
                required:
                - claimName
                type: object
                description: The claim and the folder that its gangs write checkpoints to.
              attempt:
                description: The number of the latest gang, as in its pods' sublet.dev/attempt label.
                type: integer
              nodes:
                description: The node of each worker of the admitted gang.
                items:
                  type: string
                type: array
              admissionTime:
                format: date-time
                type: string
                description: When the current gang was admitted.
              stoppingSince:
                format: date-time
                type: string
                description: When a worker of the current gang failed and the others were told to stop.
              finishedWorkers:
                properties:
                  indexes:
                    description: The workers whose trainers have exited 0.
                    items:
                      type: integer
                    type: array
                  result:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: Worker 0's result.
                  problem:
                    description: What is wrong with that result.
                    type: string
                type: object
                description: The workers of the current gang that have finished ahead of the rest. Their pods may
                  be deleted.
              priority:
                properties:
                  className:
                    type: string
                    description: The PriorityClass that the job names. Absent for the cluster's default.
                  value:
                    description: That class's value.
                    type: integer
                  preempts:
                    description: 'False if that class has preemptionPolicy: Never.'
                    type: boolean
                required:
                - value
                type: object
                description: The job's priority, which it keeps if the PriorityClass is deleted. It is never lowered
                  while the job runs.
              neverStarted:
                type: boolean
                description: True if the latest gang was released before all its workers had started. Its workers
                  get 5 s to stop.
              startProblem:
                type: string
                description: Why the job's gangs have failed to start. For a while after that, the job takes only
                  free GPUs.
              completionTime:
                format: date-time
                type: string
                description: When the job ended.
              activeSeconds:
                description: The total time for which the job's earlier gangs were admitted.
                type: integer
              setbacks:
                description: How many gangs have been released since one last ran. The back-off grows with this
                  number.
                type: integer
              retryTime:
                format: date-time
                type: string
                description: When the back-off ends.
              avoidNodes:
                description: Nodes on which a worker failed, did not start or was refused. Others are tried first.
                items:
                  type: string
                type: array
              sharedGpuNodes:
                description: Nodes that refused a worker because they give a pod only one shared GPU. Suspending
                  the job clears this.
                items:
                  type: string
                type: array
              runAsUser:
                type: integer
                description: The user id that Sublet chose, because the namespace forbids root and the image names
                  no other user.
            type: object
            description: What the operator has seen and done.
        required:
        - spec
        x-kubernetes-validations:
        - rule: self.metadata.name.size() <= 63
          message: metadata.name must be at most 63 characters, because it is a label on the job's pods
        - rule: '!has(oldSelf.status) || !has(oldSelf.status.backfills) || oldSelf.status.backfills.size() == 0
            || !has(oldSelf.spec.activeDeadlineSeconds) || (has(self.spec.activeDeadlineSeconds) && self.spec.activeDeadlineSeconds
            <= oldSelf.spec.activeDeadlineSeconds)'
          message: cannot be extended while the job runs in room that is reserved for another
          fieldPath: .spec.activeDeadlineSeconds
        - rule: '!has(self.spec.after) || !(self.metadata.name in self.spec.after)'
          message: cannot name the job itself
          fieldPath: .spec.after
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: notebookgpuquotas.sublet.dev
  annotations:
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuloans.sublet.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: sublet.dev
  scope: Namespaced
  names:
    kind: GpuLoan
    plural: gpuloans
    singular: gpuloan
    categories:
    - sublet
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Pod
      type: string
      jsonPath: .status.podName
    - name: Step
      type: string
      jsonPath: .status.step
    - name: Requested
      type: integer
      jsonPath: .status.gpusRequested
    - name: Granted
      type: integer
      jsonPath: .status.gpusGranted
    - name: Borrower
      type: string
      jsonPath: .status.borrower.name
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: The operator's record of one notebook's loan. It outlives pods, quotas and the operator. Do
          not edit it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              ownerKind:
                description: The kind of object that recreates the notebook's pod.
                type: string
              ownerName:
                description: Its name, or for JupyterHub the user's.
                type: string
              server:
                type: string
                description: Which of a JupyterHub user's named servers.
              ordinal:
                type: integer
                description: Which of its replicas, for a StatefulSet.
              gpuResource:
                description: The extended resource that is lent.
                type: string
            required:
            - ownerKind
            - ownerName
            - gpuResource
            type: object
            description: Which notebook this is.
          status:
            properties:
              step:
                description: Kept, Lent and Stopped are at rest. A move goes through Saving, Saved, Restarting and
                  Restoring.
                enum:
                - Kept
                - Saving
                - Saved
                - Restarting
                - Stopped
                - Restoring
                - Lent
                type: string
              since:
                format: date-time
                type: string
                description: When the step began.
              quota:
                type: string
                description: The NotebookGpuQuota that it was made under.
              podName:
                description: The pod that the step is about.
                type: string
              podUid:
                description: That pod's uid.
                type: string
              gpusRequested:
                description: What the notebook's pod template asks for.
                type: integer
              gpusGranted:
                type: integer
                description: What a new pod of this notebook gets. Absent means all that it asks for.
              cause:
                enum:
                - Job
                - Idle
                - Asked
                - Cap
                type: string
                description: 'Why the GPUs were taken: for waiting work, under reclaim: WhenIdle, at its user''s
                  request, or to meet a cap.'
              borrower:
                properties:
                  uid:
                    description: The uid of the job or the pod. Empty if the borrower is a notebook.
                    type: string
                  attempt:
                    description: How often the job had been admitted by then.
                    type: integer
                  name:
                    type: string
                    description: The borrower's name, if it is in this namespace.
                  pod:
                    type: boolean
                    description: True if the borrower is a pod that Sublet does not manage.
                required:
                - uid
                type: object
                description: The job, notebook or pod that the GPUs were taken for.
              lentOn:
                type: string
                description: The node on which it gave them up.
              lentAt:
                format: date-time
                type: string
                description: When it began to give them up.
              move:
                properties:
                  fromGpus:
                    description: The GPUs of the pod that is replaced.
                    type: integer
                  toGpus:
                    description: The GPUs of its replacement.
                    type: integer
                  stop:
                    description: The notebook is stopped, and stays so until Sublet or its user starts it.
                    type: boolean
                  forced:
                    description: It looks busy, but its GPUs have been quiet for gpuQuietLimit.
                    type: boolean
                  crashed:
                    description: Its server is not running, so there is no state to save.
                    type: boolean
                  evicted:
                    description: An eviction is the cause, so Sublet only saves the notebook, and the evicting client
                      ends the pod.
                    type: boolean
                  cellsInterrupted:
                    description: Sublet has interrupted the running cells, because the eviction could wait no longer.
                    type: boolean
                  failedSaves:
                    description: How often saving or sealing has failed while the eviction waited.
                    type: integer
                  evictableUntil:
                    format: date-time
                    type: string
                    description: Until when the webhook lets an eviction through. The kernels are sealed meanwhile,
                      unless saving has failed.
                  takenDown:
                    description: Its owner has been asked to end the old pod.
                    type: boolean
                  ownerStopped:
                    description: Sublet has stopped its owner, and must start it again.
                    type: boolean
                  pod:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: What a stopped notebook's pod needs from a node.
                  settings:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The old pod's image and options, which the webhook gives to the next pod that Sublet
                      asks JupyterHub for.
                  node:
                    type: string
                    description: Where room is kept for the replacement.
                  due:
                    format: date-time
                    type: string
                    description: When that room is given up, if the owner has made no replacement.
                  requests:
                    additionalProperties:
                      type: integer
                    description: The room that is kept on that node, with CPU in thousandths.
                    type: object
                  charge:
                    additionalProperties:
                      type: integer
                    description: The room that is kept in the namespace's ResourceQuotas.
                    type: object
                  interrupted:
                    description: Something other than Sublet ended the pod or its server during this move.
                    type: boolean
                  failed:
                    description: This move has been counted in failedRestarts.
                    type: boolean
                  replaced:
                    description: How many new pods Sublet has deleted during this move, because they had the wrong
                      size or did not start.
                    type: integer
                  id:
                    type: string
                    description: 'Deprecated: read as status.save.id, and no longer written.'
                  statePath:
                    type: string
                    description: 'Deprecated: read as status.save.path, and no longer written.'
                  skipped:
                    items:
                      type: string
                    type: array
                    description: 'Deprecated: read as status.save.skipped, and no longer written.'
                  serverStarted:
                    format: date-time
                    type: string
                    description: 'Deprecated: read as status.save.serverStarted, and no longer written.'
                  restores:
                    type: integer
                    description: 'Deprecated: read as status.save.restores, and no longer written.'
                required:
                - fromGpus
                - toGpus
                type: object
                description: The restart that is under way.
              save:
                properties:
                  id:
                    description: Names the save on the notebook's volume. It is recorded before saving begins, so
                      that a save is never lost.
                    type: string
                  path:
                    type: string
                    description: Where the variables are, inside the pod. Absent until the save has finished, and
                      empty if there were none.
                  skipped:
                    description: Variables that were not saved, and why.
                    items:
                      type: string
                    type: array
                  serverStarted:
                    format: date-time
                    type: string
                    description: When the server that is saved or restored started, by its node's clock. If that
                      changes, it has restarted.
                  restores:
                    description: In how many servers a restore has been begun.
                    type: integer
                  time:
                    format: date-time
                    type: string
                    description: When the finished save began. It holds the variables as they were then.
                required:
                - id
                type: object
                description: The notebook's variables, from when saving begins until they are restored or the save
                  is given up.
              obstacle:
                properties:
                  reason:
                    description: The cause, as one word.
                    type: string
                  message:
                    description: The cause and its cure.
                    type: string
                  retryTime:
                    description: When Sublet tries again, unless the notebook is used first.
                    format: date-time
                    type: string
                required:
                - reason
                - message
                - retryTime
                type: object
                description: Why the last move was called off.
              failedRestarts:
                description: How many restarts in a row did not have the effect that was intended.
                type: integer
              lastFailure:
                type: string
                description: What went wrong with the last of those.
              lastPod:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: What a lender's pod needs from a node. It is used if its user stops it and starts it
                  again.
              problems:
                description: What the last restore could not bring back.
                items:
                  type: string
                type: array
              pins:
                description: When its user has pinned its GPUs in the last 24 hours.
                items:
                  properties:
                    start:
                      description: When the GPUs were pinned.
                      format: date-time
                      type: string
                    end:
                      description: When that ended, or will.
                      format: date-time
                      type: string
                    asked:
                      description: Until when the user asked for.
                      format: date-time
                      type: string
                  required:
                  - start
                  - end
                  - asked
                  type: object
                type: array
              handled:
                description: Requests on its owner that have been answered.
                items:
                  type: string
                type: array
              lastUsed:
                format: date-time
                type: string
                description: When the notebook's user last used it, as of this step.
              marks:
                additionalProperties:
                  type: string
                description: The activity that Sublet itself caused in the notebook, which does not count as use.
                type: object
            type: object
            description: How far the loan has come.
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuusages.sublet.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: sublet.dev
  scope: Namespaced
  names:
    kind: GpuUsage
    plural: gpuusages
    singular: gpuusage
    categories:
    - sublet
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Updated
      type: date
      jsonPath: .status.asOf
    schema:
      openAPIV3Schema:
        type: object
        description: A namespace's GPU-hours in one month. The operator writes it, and `sublet usage` reads it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              month:
                description: The month in UTC, such as 2030-01.
                pattern: ^[2-9][0-9]{3}-(0[1-9]|1[0-2])$
                type: string
            required:
            - month
            type: object
            description: Which month this is.
          status:
            properties:
              asOf:
                format: date-time
                type: string
                description: When the hours were added up.
              accounts:
                description: One for each user and resource.
                items:
                  properties:
                    user:
                      description: The JupyterHub user, or the annotation sublet.dev/user. Empty if there is neither.
                      type: string
                    gpuResource:
                      description: The extended resource.
                      type: string
                    hours:
                      properties:
                        training:
                          description: Held by training jobs, or borrowed by pods that Sublet does not manage.
                          type: number
                        inUse:
                          description: Held by notebooks that are not known to have been idle for idleAfter.
                          type: number
                        idle:
                          description: Held by idle notebooks.
                          type: number
                        lent:
                          description: Lent by notebooks, and so not held by them.
                          type: number
                      type: object
                      description: GPU-hours from the start of the month to asOf.
                    gpus:
                      properties:
                        training:
                          description: Held by training jobs, or borrowed by pods that Sublet does not manage.
                          type: number
                        inUse:
                          description: Held by notebooks that are not known to have been idle for idleAfter.
                          type: number
                        idle:
                          description: Held by idle notebooks.
                          type: number
                        lent:
                          description: Lent by notebooks, and so not held by them.
                          type: number
                      type: object
                      description: The GPUs at asOf. The hours keep growing at this rate, so the operator need not
                        write while nothing changes.
                  required:
                  - gpuResource
                  type: object
                maxItems: 1000
                type: array
            type: object
            description: The GPU-hours of each user.
        required:
        - spec
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuclusters.sublet.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: sublet.dev
  scope: Cluster
  names:
    kind: GpuCluster
    plural: gpuclusters
    singular: gpucluster
    categories:
    - sublet
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Heartbeat
      type: date
      jsonPath: .status.heartbeat
    schema:
      openAPIV3Schema:
        type: object
        description: The cluster's GPUs, for users who may not list nodes. The operator keeps one, called sublet.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          status:
            properties:
              heartbeat:
                format: date-time
                type: string
                description: When the operator last finished a cycle. It is renewed every few seconds.
              pools:
                description: The nodes that have GPUs, grouped by their size and type.
                items:
                  properties:
                    gpuResource:
                      description: The extended resource.
                      type: string
                    gpuType:
                      description: The nodes' value of gpuTypeLabel.
                      type: string
                    gpusPerNode:
                      description: The GPUs that each node offers.
                      type: integer
                    cpusPerNode:
                      description: The whole cores that each node offers.
                      type: integer
                    memoryPerNode:
                      description: The memory that each node offers, rounded down.
                      type: string
                    nodes:
                      description: How many such nodes there are.
                      type: integer
                    unavailableNodes:
                      description: How many of them are cordoned or not ready.
                      type: integer
                    freeGpus:
                      description: The GPUs that no pod holds, on the nodes that are available.
                      type: integer
                    mostFreeOnANode:
                      description: The most GPUs that one worker could get now.
                      type: integer
                  required:
                  - gpuResource
                  - gpusPerNode
                  type: object
                type: array
              gpuTypeLabel:
                description: The node label that names a type of GPU.
                type: string
              borrowers:
                description: Which Pending pods idle notebooks lend to.
                enum:
                - None
                - Batch
                - All
                type: string
              autoscaling:
                description: Whether queued jobs ask for nodes.
                enum:
                - Disabled
                - Placeholders
                type: string
              autoscaler:
                type: string
                description: The node autoscaler of which the operator sees signs, if any.
              defaultStorageClass:
                type: string
                description: The StorageClass that a claim gets if it names none. Absent if there is no such class.
              sharedByDefault:
                description: Whether that class is known to make ReadWriteMany volumes.
                type: boolean
              storageImage:
                description: The image of the pods that read and write claims.
                type: string
              storageDefaults:
                description: What those pods take from the Helm value workerDefaults.
                properties:
                  imagePullSecrets:
                    description: For a private registry.
                    items:
                      properties:
                        name:
                          description: A Secret in the pod's namespace.
                          maxLength: 253
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 64
                    type: array
                  tolerations:
                    description: The taints that the pods tolerate.
                    items:
                      properties:
                        key:
                          maxLength: 253
                          type: string
                          description: The taint's key. Absent matches any.
                        operator:
                          description: Whether the taint's value must be equal, or can be any.
                          enum:
                          - Equal
                          - Exists
                          type: string
                        value:
                          type: string
                          description: The taint's value.
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                          description: The taint's effect. Absent matches any.
                        tolerationSeconds:
                          maximum: 2147483647
                          minimum: 0
                          type: integer
                          description: How long the pod stays on a node after a NoExecute taint appears.
                      type: object
                    maxItems: 64
                    type: array
                type: object
            type: object
            description: What the operator has seen.
