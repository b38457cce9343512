"""Send a notice when a job fails or crashes, a version is refused, or predictions fall short.

    PREFECT_API_URL=http://127.0.0.1:4200/api python deployments/notices.py WEBHOOK_URL

Any of Prefect's notification blocks (Slack, Teams, email) can take the webhook's place.
"""

import sys

import graphmill.flows  # noqa: F401  # turns Prefect's telemetry off

# isort: split
from prefect.automations import Automation, EventTrigger, SendNotification
from prefect.blocks.notifications import CustomWebhookNotificationBlock

hook = CustomWebhookNotificationBlock(
    name="graphmill", url=sys.argv[1], json_data={"text": "{{subject}}\n{{body}}"}
)
Automation(
    name="graphmill notices",
    trigger=EventTrigger(
        expect={
            "graphmill.job.failed",
            "graphmill.model.degraded",
            "graphmill.version.refused",
            "prefect.flow-run.Crashed",
        }
    ),
    actions=[
        SendNotification(
            block_document_id=hook.save("graphmill", overwrite=True),
            subject="{{ event.event }}: {{ event.resource.name }}",
            body="{{ event.payload.reason }}",
        )
    ],
).create()
