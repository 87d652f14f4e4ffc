# One replica, with its models on a volume. Push the image, set its name below, and run:
#   kubectl create secret generic latentia --from-literal=api-keys=$(openssl rand -hex 32)
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: latentia}
spec:
  replicas: 1
  strategy: {type: Recreate}  # The volume can be mounted by only one pod at a time.
  selector:
    matchLabels: {app: latentia}
  template:
    metadata:
      labels: {app: latentia}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60  # Must exceed drain_seconds.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: latentia
          image: latentia:0.2.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: LATENTIA_API_KEYS
              valueFrom:
                secretKeyRef: {name: latentia, key: api-keys}
            # Half of /tmp, which also stores spooled responses.
            - {name: LATENTIA_MAX_SPOOLED_BYTES, value: 4Gi}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            # The service keeps all its processes under 90% of this limit (max_memory_bytes).
            limits: {cpu: "2", memory: 2Gi}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: latentia}
        - name: tmp
          # A full volume fails one request with 507. An emptyDir past its sizeLimit evicts the pod.
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: {storage: 8Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: latentia}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata: {name: latentia}
spec:
  selector: {app: latentia}
  ports:
    - {name: http, port: 80, targetPort: http}
