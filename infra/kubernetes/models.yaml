apiVersion: ray.io/v1
kind: RayService
metadata:
  name: models
spec:
  serveConfigV2: |
    applications:
      - name: toolrail-models
        import_path: toolrail_models.application:build
        args:
          model: Qwen/Qwen3.8-27B-FP8
          tool_call_parser: qwen3_coder
          reasoning_parser: qwen3
          min_replicas: 1
          max_replicas: 8
  rayClusterConfig:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-gpus: "0"}
      template:
        spec:
          enableServiceLinks: false
          securityContext: &pod {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: ray
              image: toolrail-models
              envFrom: &telemetry
                - configMapRef: {name: telemetry}
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_worker_niceness, value: "0"} # engines inherit it
                - {name: RAY_SERVE_PROXY_USE_GRPC, value: "1"}
                - {name: RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD, value: "0"}
                - {name: RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP, value: "0"}
                - {name: RAY_SERVE_CONTROL_LOOP_INTERVAL_S, value: "0.5"}
                - name: TOOLRAIL_MODEL_API_KEY
                  valueFrom: {secretKeyRef: {name: toolrail, key: TOOLRAIL_MODEL_API_KEY}}
              resources:
                limits: {cpu: 2, memory: 8Gi}
              securityContext: &container
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
    workerGroupSpecs:
      - groupName: gpu # one replica to a pod, so maxReplicas goes with max_replicas above
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: 135 # a replica drains for 120 s
            enableServiceLinks: false
            securityContext: *pod
            containers:
              - name: ray
                image: toolrail-models
                envFrom: *telemetry
                env: *env
                resources:
                  limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}
                securityContext: *container
