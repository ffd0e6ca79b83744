# `texstore serve`, with a Prefect server of its own on the pod's loopback. See docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: texstore
data:
  archive.toml: |
    store = "s3://my-bucket/texstore.zarr"

    [[sources]]
    photos = "s3://my-bucket/photos"

    [cluster]
    scheduler = "tcp://texstore-scheduler:8786"

    [prefect]
    home = "/data/prefect"
    port = 4200
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: texstore
spec:
  replicas: 1 # each replica would run the schedules
  strategy: { type: Recreate }
  selector:
    matchLabels:
      app.kubernetes.io/name: texstore
  template:
    metadata:
      labels:
        app.kubernetes.io/name: texstore
        app.kubernetes.io/part-of: texstore
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true # gives the pod an init process, which reaps what a killed run leaves
      containers:
        - name: texstore
          image: registry.example/texstore:0.1.0
          args: [texstore, serve, /etc/texstore/archive.toml, --host, 0.0.0.0, --port, "8000"]
          env:
            - name: TEXSTORE_TOKEN
              valueFrom:
                secretKeyRef: { name: texstore-token, key: token }
          envFrom:
            - secretRef: { name: texstore-s3 }
          ports:
            - { name: http, containerPort: 8000 }
          readinessProbe:
            httpGet: { port: http, path: /health }
          resources:
            requests: { cpu: 500m, memory: 2Gi }
            limits: { memory: 8Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: archive, mountPath: /etc/texstore, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - name: archive
          configMap: { name: texstore }
        - name: data # only Prefect's history of runs
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: texstore
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: texstore
  ports:
    - { name: http, port: 8000, targetPort: http }
