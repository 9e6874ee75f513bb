apiVersion: batch/v1
kind: Job # unlike a Deployment, it stays down once the run has ended
metadata: { name: covey-learner }
spec:
  parallelism: 1
  backoffLimit: 1000
  template:
    metadata:
      labels: { app: covey, role: learner }
    spec:
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false # they would set COVEY_EVOLVER_PORT to a URL
      shareProcessNamespace: true # which gives the pod an init process
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: learner
          image: covey
          args: [learner, --port, "61000"]
          envFrom: [{ configMapRef: { name: covey } }]
          resources: { requests: { cpu: "1", memory: 2Gi } }
          startupProbe: { grpc: { port: 61000 }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { grpc: { port: 61000 }, timeoutSeconds: 5 }
          volumeMounts:
            - { name: token, mountPath: /secrets }
      volumes:
        - { name: token, secret: { secretName: covey-token } }
