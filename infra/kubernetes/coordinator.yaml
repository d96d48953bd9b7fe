apiVersion: apps/v1
kind: Deployment
metadata:
  name: coordinator
spec:
  replicas: 2
  selector:
    matchLabels: {app: coordinator}
  template:
    metadata:
      labels: {app: coordinator}
    spec:
      terminationGracePeriodSeconds: 45 # it drains for 30 s, then hands its sessions over
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named toolrail would set TOOLRAIL_PORT
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: migrate
          image: toolrail-coordinator
          command: [toolrail, migrate]
          env:
            - name: TOOLRAIL_DATABASE_URL
              valueFrom: {secretKeyRef: {name: toolrail, key: TOOLRAIL_DATABASE_URL}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      containers:
        - name: coordinator
          image: toolrail-coordinator
          command: [toolrail, coordinator, --host, 0.0.0.0, --allow-plaintext]
          envFrom:
            - secretRef: {name: toolrail}
            - configMapRef: {name: telemetry}
          env:
            - {name: TOOLRAIL_MODEL_URL, value: "http://models-serve-svc:8000/v1"}
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 1, memory: 512Mi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector: {app: coordinator}
  ports:
    - {name: grpc, port: 50051, appProtocol: grpc}
