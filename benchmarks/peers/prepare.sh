#!/bin/sh
# prepare.sh FOLDER ARCHIVE ADDRESS...: the work on the operator's machine, for Ansible and pyinfra alike.
# It checks the release, and makes a CA, one certificate for each member and one for an administrator.
set -eu
folder=$1 archive=$2
shift 2
mkdir -p "$folder" && cd "$folder"
# pyinfra reads its deploy for all hosts at once.
exec 9<. && flock 9
[ ! -e ready ] || exit 0
(cd "$(dirname "$archive")" && sha256sum --quiet --check --ignore-missing SHA256SUMS)

certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 "$@" 2>/dev/null
}
leaf() {
    name=$1
    shift
    certificate -subj "/CN=$name" -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -keyout - "$@" >"$name.pem"
}

certificate -subj /CN=ca -keyout ca.key -out ca.crt
for address; do
    leaf "$address" -addext "subjectAltName=IP:$address,IP:127.0.0.1"
done
leaf admin
: >ready
