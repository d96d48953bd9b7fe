apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named toolrail would set TOOLRAIL_PORT
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: gateway
          image: toolrail-gateway
          command: [toolrail, gateway, --host, 0.0.0.0, --allow-plaintext]
          envFrom:
            - configMapRef: {name: telemetry}
          env:
            - {name: TOOLRAIL_ADDRESS, value: "coordinator:50051"}
            - {name: TOOLRAIL_ALLOWED_HOSTS, value: gateway} # add the name of your Ingress
            - name: TOOLRAIL_GATEWAY_SECRET
              valueFrom: {secretKeyRef: {name: toolrail, key: TOOLRAIL_GATEWAY_SECRET}}
          readinessProbe:
            httpGet: {path: /healthz, port: 8080}
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app: gateway}
  ports:
    - {name: http, port: 8080}
