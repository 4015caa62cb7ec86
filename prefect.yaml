# The deployments, for a lab's own Prefect server. docs/nightly.md has the commands and the variables to set.
# A root that is empty here is taken from the worker's own environment.
name: vlm-rescore
pull: [] # the code is the installed package

definitions:
  pool: &pool
    name: vlm-rescore
  data: &data
    dataset_root: "{{ $VLM_RESCORE_DATASET_ROOT }}"
    exclude: [] # folders that every deployment leaves alone
  tree: &tree
    <<: *data
    runs_root: ["{{ $VLM_RESCORE_RUNS_ROOT }}"]
  places: &places
    <<: *tree
    store: "{{ $VLM_RESCORE_STORE }}"

deployments:
  - name: nightly
    description: Rescore what changed, and write the report.
    entrypoint: vlm_rescore.flows.prefect_flows.rescore
    work_pool: *pool
    tags: [nightly]
    schedules:
      - cron: "0 2 * * *"
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    parameters:
      parameters: { <<: *places, report: true }

  - name: dry-run
    description: Say what would be done, and write nothing.
    entrypoint: vlm_rescore.flows.prefect_flows.rescore
    work_pool: *pool
    schedules: null
    parameters:
      parameters: { <<: *places, dry_run: true }

  - name: try-one
    description: Rescore one run. Name it in a custom run.
    entrypoint: vlm_rescore.flows.prefect_flows.try_one
    work_pool: *pool
    schedules: null
    parameters:
      parameters: { <<: *places }

  - name: backfill
    description: Write image_transform.json only.
    entrypoint: vlm_rescore.flows.prefect_flows.backfill
    work_pool: *pool
    schedules: null
    parameters:
      parameters: { <<: *tree }

  - name: build-metadata
    description: Build v2 metadata only.
    entrypoint: vlm_rescore.flows.prefect_flows.build_metadata
    work_pool: *pool
    schedules: null
    parameters:
      parameters: { <<: *data }
