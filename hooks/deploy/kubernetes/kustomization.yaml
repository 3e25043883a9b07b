# A CronJob that gives each ready topic a Job. Name your image in scheduler.yaml and job.yaml, run
# `kubectl apply --kustomize` on this directory, and create the two secrets: see docs/running.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: orch
resources: [access.yaml, scheduler.yaml]
configMapGenerator:
  - name: orch-scheduler
    files: [schedule.sh, job.yaml]
