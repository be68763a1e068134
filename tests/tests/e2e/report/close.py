"""The made-up month's bill under deploy/rates.yaml, worked out by DuckDB from the records in the file `log`."""

import json

import duckdb

duckdb.execute("SET enable_progress_bar = false")
duckdb.execute("""
CREATE TABLE records AS SELECT
    "k8s.node.name" AS node, coalesce("hw.parent", "hw.id") AS gpu, "hw.model" AS model,
    "gpu.usage.start"::TIMESTAMP AS hour, "gpu.owner.kind" IS NULL AS is_gpu,
    "gpu.mig.profile" IS NOT NULL AS is_mig, "gpu.workload.allocated.time" AS held,
    greatest(held, "gpu.workload.busy.time") AS claim,
    CASE WHEN "k8s.node.label.karpenter.sh/capacity-type" = 'spot' THEN 1.90 WHEN node = 'dgx-1' THEN 1.20
        WHEN hour < '2026-11-14 23:00' THEN 2.50 ELSE 2.75 END AS rate,
    CASE WHEN "k8s.namespace.name" IN ('vision', 'ml-ads') THEN 'Vision' WHEN "slurm.account" = 'chem' THEN 'Chemistry'
        WHEN "k8s.namespace.name" = 'speech' THEN 'Speech' WHEN "k8s.namespace.label.team" = 'search' THEN 'Search'
        WHEN "k8s.namespace.name" = 'research' THEN 'Research' ELSE 'Platform' END AS payer
FROM read_json('log', sample_size = -1) WHERE hour >= '2026-10-31 23:00' AND hour < '2026-11-30 23:00';

CREATE TABLE sales AS SELECT *, claim / 3600 * least(1, 3600 / sum(claim) OVER (PARTITION BY gpu, hour)) AS sold
FROM records WHERE NOT is_gpu;

CREATE TABLE unpaid AS SELECT model, sum((1 - coalesce(sold, 0)) * rate) AS cost
FROM records LEFT JOIN (SELECT gpu, hour, sum(sold) AS sold FROM sales GROUP BY ALL) USING (gpu, hour)
WHERE is_gpu GROUP BY model;
""")

QUERIES = {
    "payers": """SELECT payer, sum(sold * (if(is_mig, 7 * 0.45, rate) + cost / total)) FROM sales
        JOIN unpaid USING (model) JOIN (SELECT model, sum(sold) AS total FROM sales GROUP BY ALL) USING (model)
        GROUP BY payer""",
    "totals": """SELECT 'gpus', sum(rate)::DOUBLE FROM records WHERE is_gpu
        UNION ALL SELECT 'unallocated', sum(cost) FROM unpaid""",
    "peaks": """SELECT model, max(gpus) FROM (SELECT model, hour, sum(held) / 3600 AS gpus FROM sales GROUP BY ALL)
        GROUP BY model""",
}
print(
    json.dumps(
        {
            name: dict(duckdb.execute(query).fetchall())
            for name, query in QUERIES.items()
        }
    )
)
