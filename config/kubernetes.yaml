# Three controllers on one PostgreSQL index. Build the image from the Dockerfile, and create the secret:
#   kubectl create secret generic freshet --from-literal=postgres=PASSWORD
# The controllers take up changes to the ConfigMap and to the secret while they run.
apiVersion: v1
kind: ConfigMap
metadata:
  name: freshet
data:
  freshet.properties: |
    stream.kafka.broker.list=kafka:9092
    stream.kafka.topic.pattern=shop\.public\..*
    index.url=postgres://freshet@postgres/shop
    index.password=${file:/secrets/postgres}
    http.listen=0.0.0.0:9464
    memory.limit=256MiB
    shutdown.timeout=20s
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: freshet
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: freshet}
  template:
    metadata:
      labels: {app: freshet}
    spec:
      # Longer than shutdown.timeout, so that a controller hands its partitions over itself.
      terminationGracePeriodSeconds: 30
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      containers:
        - name: freshet
          image: freshet:0.2.0
          args: [run, --config, /etc/freshet, --log-format, json]
          ports:
            - {name: http, containerPort: 9464}
          # An outage of Kafka or the index fails only readiness, since a restart would not mend it.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          # memory.limit and 64 MiB.
          resources:
            requests: {cpu: 500m, memory: 320Mi}
            limits: {memory: 320Mi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: config, mountPath: /etc/freshet, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: spool, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: freshet}}
        - {name: secrets, secret: {secretName: freshet}}
        - {name: spool, emptyDir: {}}
