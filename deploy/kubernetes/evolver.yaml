apiVersion: batch/v1
kind: Job # unlike a Deployment, it stays down once the run has ended
metadata: { name: covey-evolver }
spec:
  parallelism: 1
  backoffLimit: 1000
  template:
    metadata:
      labels: { app: covey, role: evolver }
    spec:
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false # they would set COVEY_EVOLVER_PORT to a URL
      shareProcessNamespace: true # which gives the pod an init process
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: evolver
          image: covey
          args: [evolver, --continue, --host, 0.0.0.0, --dashboard-port, "8080", --linger, "15"]
          envFrom: [{ configMapRef: { name: covey } }]
          resources: { requests: { cpu: 250m, memory: 512Mi } }
          startupProbe: { grpc: { port: 61000 }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { grpc: { port: 61000 }, timeoutSeconds: 5 }
          volumeMounts:
            - { name: token, mountPath: /secrets }
            - { name: data, mountPath: /data }
      volumes:
        - { name: token, secret: { secretName: covey-token } }
        - { name: data, persistentVolumeClaim: { claimName: covey-evolver } }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: covey-evolver }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 10Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: covey-evolver }
spec:
  selector: { app: covey, role: evolver }
  ports:
    - { name: grpc, port: 61000 }
    - { name: http, port: 8080 }
