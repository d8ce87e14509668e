# kubectl apply -k conf/fleet
# A changed catraca.env or catraca.yaml gets a new ConfigMap, and so a rolling update.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubernetes.yaml]
configMapGenerator:
  - name: catraca-environment
    envs: [catraca.env]
  - name: catraca-conf
    files: [catraca.yaml]
images:
  - name: catraca
    newName: catraca     # where you pushed the image
    newTag: latest
