# Serves savedmodels/$MODEL, and picks up each new version. Run: MODEL=en-de docker compose up
services:
  translator:
    image: tensorflow/serving:2.20.0
    environment:
      MODEL_NAME: translator
    command: # all optional: the model needs no flags
      - --enable_batching # merges several clients' requests
      - --batching_parameters_file=/config/batching.config
      - --rest_api_timeout_in_ms=600000 # the default of 30 s is too short for a queue of batches on a CPU
    volumes:
      - ./${MODEL:-en-de}:/models/translator:ro
      - ./batching.config:/config/batching.config:ro
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
