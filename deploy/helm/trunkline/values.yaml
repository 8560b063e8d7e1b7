image:
  repository: trunkline  # build it from the Dockerfile, and push it to your own registry
  tag: ""  # the chart's appVersion
imagePullSecrets: []

# The address that people use. Required.
publicUrl: ""

# A Secret that you make beforehand. Its keys are mounted as files.
secret:
  name: trunkline
  secretKey: secret-key  # from `trunkline key generate`
  databaseUrl: database-url  # empty for SQLite on a volume, with one replica
  metricsToken: ""  # name a key to turn on /metrics

replicas: 1
workers: 1

# Only for SQLite. The volume is kept when the release is uninstalled.
persistence:
  size: 5Gi
  storageClass: ""

ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""

# Further environment variables, such as FORWARDED_ALLOW_IPS.
env: {}

resources:
  requests: {cpu: 250m, memory: 512Mi}
