apiVersion: batch/v1
kind: Job # unlike a Deployment, it stays down once the run has ended
metadata: { name: covey-actor }
spec:
  parallelism: 8
  backoffLimit: 1000
  template:
    metadata:
      labels: { app: covey, role: actor }
    spec:
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false # they would set COVEY_EVOLVER_PORT to a URL
      shareProcessNamespace: true # which gives the pod an init process
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: actor
          image: covey-actor
          args: [actor]
          envFrom: [{ configMapRef: { name: covey } }]
          resources: { requests: { cpu: "1", memory: 256Mi } }
          volumeMounts:
            - { name: token, mountPath: /secrets }
      volumes:
        - { name: token, secret: { secretName: covey-token } }
