# Three replicas that share a Redis or Valkey server. Push an image built from the Dockerfile, name it below, and:
#
#   kubectl create secret generic warmfront --from-literal=WARMFRONT_REDIS=rediss://:PASSWORD@HOST:6379 \
#     --from-literal=WARMFRONT_ADMIN_TOKEN="$(openssl rand -hex 16)"
#   kubectl apply -f config/kubernetes.yaml
#
# Clients then use http://warmfront:8787. After a change to the settings: kubectl rollout restart deployment/warmfront
apiVersion: v1
kind: ConfigMap
metadata:
  name: warmfront
data:
  warmfront.toml: |
    listen = "0.0.0.0:8787"
    admin = "0.0.0.0:8788"
    mode = "observe" # until the status page shows that "optimize" pays

    [limits]
    buffered = "512MB" # well under the memory limit below

    [server]
    workers = 2
    log_format = "json"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: warmfront
spec:
  replicas: 3
  selector:
    matchLabels: {app: warmfront}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: warmfront}
    spec:
      # The pause before SIGTERM, and then limits.shutdown_timeout.
      terminationGracePeriodSeconds: 630
      automountServiceAccountToken: false
      # These would put variables such as WARMFRONT_PORT into the environment.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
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
        # With Redis, only this pod's ledger is here. Use a StatefulSet to keep ledgers across rollouts.
        - name: state
          emptyDir: {}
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
