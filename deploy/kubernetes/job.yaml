# Eight tasks write one sharded checkpoint, and need no daemon. They wait for a ConfigMap named
# seedbed-layout, with the key "layout.json".
apiVersion: batch/v1
kind: Job
metadata:
  name: seedbed-generate
spec:
  completionMode: Indexed
  completions: 8 # and in --part
  parallelism: 8
  backoffLimit: 16 # a task is safe to run again
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: FailJob # bad input, or another run's files in the folder
        onExitCodes: {operator: In, values: [2]}
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: generate
          image: seedbed:0.1.0
          args:
            - generate
            - /layout/layout.json
            - --seed=42
            - --shard-size=5GB
            - --part=$(JOB_COMPLETION_INDEX)/8
            - --output=/checkpoints/seed-42
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: layout, mountPath: /layout, readOnly: true}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: layout
          configMap: {name: seedbed-layout}
        - name: checkpoints
          persistentVolumeClaim: {claimName: seedbed-checkpoints}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: seedbed-checkpoints
spec:
  accessModes: [ReadWriteMany] # with flock that works across nodes
  resources:
    requests: {storage: 200Gi}
