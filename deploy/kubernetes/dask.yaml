# A cluster for the Dask operator. The Secret texstore-s3 holds the AWS_* variables. See docs/deploy.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: texstore
spec:
  scheduler:
    metadata:
      labels: &labels
        app.kubernetes.io/part-of: texstore
    spec:
      automountServiceAccountToken: false
      containers:
        - name: scheduler
          image: &image registry.example/texstore:0.1.0
          args: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --dashboard-address, "0.0.0.0:8787"]
          env:
            # texstore itself retries a batch that kills its worker, and splits it to find the photo.
            - { name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES, value: "0" }
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          readinessProbe:
            httpGet: { port: http-dashboard, path: /health }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext: &unprivileged
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: texstore
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
        - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
  worker:
    replicas: 4
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: *image
          # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS.
          # Dask's automatic memory limit is the pod's divided by the node's cores. The pod's own is enough.
          args: [dask, worker, --name, "$(DASK_WORKER_NAME)", --nthreads, "1", --memory-limit, "0", --dashboard-address, "127.0.0.1:0"]
          envFrom:
            - secretRef: { name: texstore-s3 }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 4Gi }
          securityContext: *unprivileged
---
# Whoever reaches a Dask port can run code in the cluster. Only texstore's pods and the operator may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: texstore-dask
spec:
  podSelector:
    matchLabels:
      dask.org/cluster-name: texstore
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/part-of: texstore
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
