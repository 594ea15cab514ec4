# Optional: one GPU that trains for all replicas. Its modes go to Kafka, so it needs no lasting disk.
apiVersion: apps/v1
kind: Deployment
metadata: {name: msgode-trainer}
spec:
  replicas: 1
  # A second pod would wait for the GPU that the first still holds.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: msgode, app.kubernetes.io/component: trainer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: msgode, app.kubernetes.io/component: trainer}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: msgode
          image: msgode:0.1.0-cuda # Push your build of deploy/Dockerfile, and name it here
          command: [msgode-daemon, --config, /etc/msgode/config.yaml, --set, role=train]
          envFrom:
            - secretRef: {name: msgode, optional: true}
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: "1"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/msgode}
            - {name: state, mountPath: /var/lib/msgode}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: msgode}}
        - {name: tmp, emptyDir: {}}
        - {name: state, emptyDir: {}}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
