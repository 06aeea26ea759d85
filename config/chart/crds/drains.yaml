apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: drains.ebbtide.dev
spec:
  group: ebbtide.dev
  scope: Cluster
  names:
    kind: Drain
    listKind: DrainList
    plural: drains
    singular: drain
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .status.node.name}
        - {name: Cause, type: string, jsonPath: .status.cause}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Pods left, type: integer, jsonPath: .status.podsLeft}
        - {name: Deadline, type: string, jsonPath: .status.deadline}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        # Unknown fields are kept, so a newer daemon loses nothing under an older copy of this definition.
        openAPIV3Schema:
          description: The departure of one node from the cluster, named by its instance id if it has one.
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                cancel:
                  description: Calls off every notice that has no hook waiting. A new notice clears it.
                  type: boolean
                extend:
                  description: More time for the drain, by a key of the writer's choosing. See `ebbtide extend`.
                  type: object
                  maxProperties: 256
                  additionalProperties:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [round, time]
                    properties:
                      by: {type: string}
                      round: {description: The status.round that it is for., type: integer, minimum: 0}
                      time: {description: A duration such as 20m., type: string}
                letGo:
                  description: Pods and blocking runs that hold the drain up no longer, likewise. See `ebbtide let-go`.
                  type: object
                  maxProperties: 256
                  additionalProperties:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [round]
                    properties:
                      by: {type: string}
                      round: {description: The status.round that it is for., type: integer, minimum: 0}
                      pod: {description: As NAMESPACE/NAME., type: string}
                      run: {description: By its name in the plan., type: string}
                evictions:
                  description: The pods that other tools have asked to evict, by UID. The webhook writes it.
                  type: object
                  # As for the status.
                  x-kubernetes-map-type: atomic
                  x-kubernetes-preserve-unknown-fields: true
                notices:
                  description: What AWS and operators have said about the instance, by key.
                  type: object
                  maxProperties: 64
                  additionalProperties:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [kind, time]
                    properties:
                      kind: {type: string}
                      time: {type: string, format: date-time}
                      deadline: {type: string, format: date-time}
                      fate: {type: string}
                      withdrawn: {type: boolean}
            status:
              description: The plan, the progress, and every change that may have to be undone. The leader writes it.
              type: object
              default: {}
              # Otherwise the API server tracks who owns each field, which makes every write far dearer.
              x-kubernetes-map-type: atomic
              x-kubernetes-preserve-unknown-fields: true
              properties:
                revision: {type: integer, default: 0}
                phase:
                  description: Ends as Completed, Failed or Cancelled.
                  type: string
                message:
                  description: What the drain waits for, or how it ended.
                  type: string
