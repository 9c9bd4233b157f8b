# Three replicas that share a store. They wait for a Secret named seedbed, with the key "token".
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seedbed
spec:
  replicas: 3
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: seedbed
      app.kubernetes.io/component: daemon
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be SEEDBED_ variables, like the daemon's options
      terminationGracePeriodSeconds: 40 # the sleep below, the daemon's drain, and some to spare
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: seedbed
          image: seedbed:0.1.0
          env:
            - {name: SEEDBED_TOKEN_FILE, value: /run/secrets/seedbed/token}
            # With room to spare, these three must fit in the memory limit.
            - {name: SEEDBED_CACHE_SIZE, value: 4GiB}
            - {name: SEEDBED_PLAN_MEMORY, value: 4GiB}
            - {name: SEEDBED_PROBE_MEMORY, value: 4GiB}
          ports:
            - {name: http, containerPort: 7333}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              sleep: {seconds: 5} # new requests arrive until every node has dropped this pod
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {cpu: "4", memory: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /var/lib/seedbed}
            - {name: token, mountPath: /run/secrets/seedbed, readOnly: true}
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: seedbed-store}
        - name: token
          secret: {secretName: seedbed}
---
apiVersion: v1
kind: Service
metadata:
  name: seedbed
spec:
  selector:
    app.kubernetes.io/name: seedbed
    app.kubernetes.io/component: daemon
  ports:
    - {name: http, port: 7333, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: seedbed
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: seedbed
      app.kubernetes.io/component: daemon
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: seedbed-store
spec:
  accessModes: [ReadWriteMany] # with flock that works across nodes
  resources:
    requests: {storage: 100Gi}
