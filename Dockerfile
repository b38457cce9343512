# Two images: `api` answers over HTTP, and `worker` runs a job file. docs/delivery.md says how to run them.
FROM python:3.11-slim AS base
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home graphmill
WORKDIR /source
COPY pyproject.toml README.md ./
COPY src src
COPY flows flows
COPY tasks tasks
COPY data data
RUN pip install --no-cache-dir torch==2.13.0 ".[api,postgres,s3]"
USER graphmill
WORKDIR /home/graphmill

FROM base AS worker
ENTRYPOINT ["graphmill", "run"]
CMD ["/job/job.toml"]

# A port that other machines can reach needs GRAPHMILL_API_TOKEN, and the service does not start without it.
FROM base AS api
EXPOSE 8000
ENTRYPOINT ["graphmill", "api", "--host", "0.0.0.0", "--port", "8000"]
CMD ["/model.zip"]
