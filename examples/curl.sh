#!/bin/sh
# Run a simulated link, lower its SNR, read the metrics and delete the session, with curl alone.
set -eu
url=${UNSMEAR_URL:-http://127.0.0.1:8000}

call() {
    curl --silent --show-error --fail-with-body \
        --header "Authorization: Bearer ${UNSMEAR_TOKEN:-}" --header "Content-Type: application/json" "$@"
}

session=$url$(call "$url/v1/sessions" --data '{"link": {"snr_db": 20, "symbol_rate": 100000}}' \
    --output /dev/null --write-out '%header{location}')
call "$session" --request PATCH --data '{"link": {"snr_db": 12}}' --output /dev/null
sleep 1
call "$session"
call "$session" --request DELETE
