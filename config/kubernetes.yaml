# Three replicas that share your Redis or Valkey server, and a ledger in the PostgreSQL at the end of this file. Push an
# image built from the Dockerfile, name it below, and:
#
#   password=$(openssl rand -hex 16)
#   kubectl create secret generic warmfront-postgres --from-literal=POSTGRES_PASSWORD="$password"
#   kubectl create secret generic warmfront --from-literal=WARMFRONT_REDIS=rediss://:PASSWORD@HOST:6379 \
#     --from-literal=WARMFRONT_LEDGER="postgres://warmfront:$password@warmfront-postgres:5432/warmfront" \
#     --from-literal=WARMFRONT_ADMIN_TOKEN="$(openssl rand -hex 16)"
#   kubectl apply -f config/kubernetes.yaml
#
# For a managed database, give its URL instead, and leave out the two objects named warmfront-postgres.
#
# Clients then use http://warmfront:8787. After a change to the settings: kubectl rollout restart statefulset/warmfront
apiVersion: v1
kind: ConfigMap
metadata:
  name: warmfront
data:
  warmfront.toml: |
    listen = "0.0.0.0:8787"
    admin = "0.0.0.0:8788"
    mode = "observe" # until the status page shows that "optimize" pays

    [ledger]
    max_size = "1GB" # of the spool, which must fit the state volume below

    [limits]
    buffered = "512MB" # well under the memory limit below

    [server]
    workers = 2
    log_format = "json"
---
# Each replica keeps its volume, so that rows which wait there for PostgreSQL outlast a rollout.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: warmfront
spec:
  replicas: 3
  selector:
    matchLabels: {app: warmfront}
  serviceName: warmfront
  podManagementPolicy: Parallel
  template:
    metadata:
      labels: {app: warmfront}
    spec:
      # The pause before SIGTERM, limits.shutdown_timeout, and a last wait for PostgreSQL.
      terminationGracePeriodSeconds: 640
      automountServiceAccountToken: false
      # These would put variables such as WARMFRONT_PORT into the environment.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: warmfront
          image: registry.example/warmfront:0.1.0
          args: [serve, --config, /etc/warmfront/warmfront.toml]
          envFrom:
            - secretRef: {name: warmfront}
          ports:
            - {name: proxy, containerPort: 8787}
            - {name: admin, containerPort: 8788}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM stops accepting at once, so the Service must drop this pod first. Needs Kubernetes 1.30.
            preStop:
              sleep: {seconds: 10}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/warmfront, readOnly: true}
            - {name: state, mountPath: /var/lib/warmfront}
      volumes:
        - name: settings
          configMap: {name: warmfront}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: warmfront
spec:
  selector: {app: warmfront}
  ports:
    - {name: proxy, port: 8787, targetPort: proxy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: warmfront
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: warmfront}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: warmfront-postgres
spec:
  replicas: 1
  serviceName: warmfront-postgres
  selector:
    matchLabels: {app: warmfront-postgres}
  template:
    metadata:
      labels: {app: warmfront-postgres}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:15-bookworm
          env:
            - {name: POSTGRES_USER, value: warmfront}
            # A new volume may hold lost+found, and PostgreSQL wants an empty folder.
            - {name: PGDATA, value: /var/lib/postgresql/data/ledger}
          envFrom:
            - secretRef: {name: warmfront-postgres}
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, warmfront]
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ledger, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata: {name: ledger}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: warmfront-postgres
spec:
  selector: {app: warmfront-postgres}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}
