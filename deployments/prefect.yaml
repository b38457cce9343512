# The flows, for a Prefect server of your own. graphmill must be installed where the worker runs.
#
#   prefect work-pool create graphmill --type process
#   prefect --no-prompt deploy --prefect-file deployments/prefect.yaml --all
#   prefect worker start --pool graphmill
#   prefect deployment run train-sage/graphmill -p data=/data/papers -p 'resources={"store": "/data/store"}'
#
# A worker's runs start in an empty folder, so paths must be absolute. Give the store in each run, or
# as GRAPHMILL_STORE in the worker's environment.
#
# A worker that keeps no disk can mirror its store in a bucket, as the last deployment does. Its
# credentials are in a Secret block that holds {"AWS_ACCESS_KEY_ID": "...", "AWS_SECRET_ACCESS_KEY": "..."}.
name: graphmill
pull: []

definitions:
  job: &job
    name: graphmill
    concurrency_limit: 1
    work_pool:
      name: graphmill
      job_variables:
        env:
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"

deployments:
  - {<<: *job, entrypoint: graphmill.flows.train_sage}
  - {<<: *job, entrypoint: graphmill.flows.train_gnn}
  - {<<: *job, entrypoint: graphmill.flows.train_transformer}
  - {<<: *job, entrypoint: graphmill.flows.train_relational}
  - {<<: *job, entrypoint: graphmill.flows.train_links}
  - {<<: *job, entrypoint: graphmill.flows.train_kge}
  - {<<: *job, entrypoint: graphmill.flows.embed}
  - {<<: *job, entrypoint: graphmill.flows.quantize}
  - <<: *job
    name: from-a-bucket
    entrypoint: graphmill.flows.train_sage
    parameters:
      data: s3://my-bucket/graph/
      credentials: my-bucket
      resources: {remote: "s3://my-bucket/store"}
      retrain: {warm_start: true, predictions: "s3://my-bucket/out/predictions.parquet"}
