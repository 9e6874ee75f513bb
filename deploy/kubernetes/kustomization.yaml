# kubectl create secret generic covey-token --from-literal token=$(openssl rand -hex 32)
# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [evolver.yaml, replay.yaml, learner.yaml, actor.yaml]
images: # where you pushed the Dockerfile's two targets
  - { name: covey, newName: covey }
  - { name: covey-actor, newName: covey-actor }
configMapGenerator:
  - name: covey
    literals:
      - COVEY_CONFIG=pendulum
      - COVEY_EVOLVER_HOST=covey-evolver
      - COVEY_EVOLVER_PORT=61000
      - COVEY_TOKEN_FILE=/secrets/token
