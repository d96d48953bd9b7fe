apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      terminationGracePeriodSeconds: 45 # it drains for 30 s, then reports what it had to kill
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named toolrail would set TOOLRAIL_PORT
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: toolrail-worker
          command: [toolrail, worker, toolrail_examples.order_support]
          envFrom:
            - configMapRef: {name: telemetry}
          env: # never the whole Secret, which holds the database's URL
            - {name: TOOLRAIL_ADDRESS, value: "coordinator:50051"}
            - name: TOOLRAIL_API_KEY
              valueFrom: {secretKeyRef: {name: toolrail, key: TOOLRAIL_WORKER_KEY}}
            - name: TOOLRAIL_REDIS_URL
              valueFrom: {secretKeyRef: {name: toolrail, key: TOOLRAIL_REDIS_URL}}
          resources:
            requests: {cpu: 1, memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: {name: worker}
  minReplicaCount: 2 # never 0: with no worker a tool leaves the catalog, so nothing would queue
  maxReplicaCount: 50
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: # an empty queue does not mean idle workers, so let them go one at a time
          stabilizationWindowSeconds: 300
          policies: [{type: Pods, value: 1, periodSeconds: 60}]
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        query: sum(toolrail_queue_depth)
        threshold: "4" # attempts waiting, for each worker
