apiVersion: v1
kind: ConfigMap
metadata: {name: msgode}
data:
  # ${NAME} reads a key of the optional Secret `msgode`, such as a password for kafka.client.
  config.yaml: |
    role: all # With trainer.yaml, make this serve
    source: {type: kafka}
    sink: {type: kafka}
    kafka: {bootstrap_servers: "kafka:9092"}
    streams: {limit: 2000} # It fits the memory limit below
    state_dir: /var/lib/msgode/state
    http: {host: 0.0.0.0}
---
apiVersion: v1
kind: Service
metadata:
  name: msgode
  labels: {app.kubernetes.io/name: msgode}
spec:
  clusterIP: None
  # A replica that is not ready must still be scraped.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: msgode}
  ports:
    - {name: http, port: 9464}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: msgode}
spec:
  replicas: 2
  serviceName: msgode
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: msgode, app.kubernetes.io/component: replica}
  template:
    metadata:
      labels: {app.kubernetes.io/name: msgode, app.kubernetes.io/component: replica}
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
          image: msgode:0.1.0 # Push your build of deploy/Dockerfile, and name it here
          command: [msgode-daemon, --config, /etc/msgode/config.yaml]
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
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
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
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
