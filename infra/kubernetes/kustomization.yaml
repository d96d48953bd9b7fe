# Needs KubeRay, KEDA, and a Secret named `toolrail`. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: toolrail
resources: [coordinator.yaml, gateway.yaml, worker.yaml, models.yaml]

# Set these to where you pushed the images.
images:
  - {name: toolrail-coordinator, newName: toolrail-coordinator, newTag: 0.1.0}
  - {name: toolrail-gateway, newName: toolrail-gateway, newTag: 0.1.0}
  - {name: toolrail-worker, newName: toolrail-worker, newTag: 0.1.0}
  - {name: toolrail-models, newName: toolrail-models, newTag: 0.1.0}

configMapGenerator:
  - name: telemetry
    options: {disableNameSuffixHash: true} # Kustomize would not rename it inside the RayService
    literals:
      - OTEL_EXPORTER_OTLP_ENDPOINT=http://collector.monitoring:4318
      - OTEL_METRIC_EXPORT_INTERVAL=10000
