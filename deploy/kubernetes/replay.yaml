apiVersion: batch/v1
kind: Job # unlike a Deployment, it stays down once the run has ended
metadata: { name: covey-replay }
spec:
  parallelism: 1
  backoffLimit: 1000
  template:
    metadata:
      labels: { app: covey, role: replay }
    spec:
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false # they would set COVEY_EVOLVER_PORT to a URL
      shareProcessNamespace: true # which gives the pod an init process
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: replay
          image: covey
          args: [replay, --port, "61000", --state-dir, /data]
          envFrom: [{ configMapRef: { name: covey } }]
          resources: { requests: { cpu: "1", memory: 5Gi } }
          startupProbe: { grpc: { port: 61000 }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { grpc: { port: 61000 }, timeoutSeconds: 5 }
          volumeMounts:
            - { name: token, mountPath: /secrets }
            - { name: data, mountPath: /data }
      volumes:
        - { name: token, secret: { secretName: covey-token } }
        - { name: data, persistentVolumeClaim: { claimName: covey-replay } }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: covey-replay }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 10Gi } }
