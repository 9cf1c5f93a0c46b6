"""A workload on Python's SPIFFE libraries. Each line of input makes one attempt, and gets one line."""

import json
import os
import sys
import threading

import jwt
from OpenSSL import SSL
from spiffe import SpiffeId, TrustDomain, WorkloadApiClient, X509Source
from spiffetls import ListenOptions, dial, listen
from spiffetls.mode import ServerTlsMode
from spiffetls.tlsconfig.authorize import authorize_id

API = SpiffeId("spiffe://east.mesh.internal/service/api")
DB = SpiffeId("spiffe://west.mesh.internal/service/db")


def serve(listener: SSL.Connection) -> None:
    while True:
        peer, _ = listener.accept()
        try:
            peer.do_handshake()
            peer.sendall(peer.get_peer_certificate(as_cryptography=True).issuer.rfc4514_string().encode())
        except SSL.Error as error:
            print(error, file=sys.stderr)
        peer.close()


def subject_by_pyjwt(east: str, west: str) -> str:
    token = WorkloadApiClient(east).fetch_jwt_svid({"reports"}).token
    assert WorkloadApiClient(west).validate_jwt_svid(token, "reports").spiffe_id == API
    bundle = WorkloadApiClient(west).fetch_jwt_bundles().get_bundle_for_trust_domain(TrustDomain("east.mesh.internal"))
    key = bundle.get_jwt_authority(jwt.get_unverified_header(token)["kid"])
    claims = jwt.decode(token, key, algorithms=["ES256"], audience="reports")
    return f"{claims['sub']} for {claims['exp'] - claims['iat']}"


def main(east: str, west: str, address: str) -> None:
    client, server = X509Source(socket_path=east), X509Source(socket_path=west)
    options = ListenOptions(tls_mode=ServerTlsMode.MTLS, authorize_fn=authorize_id(API))
    threading.Thread(target=serve, args=(listen(address, server, options),), daemon=True).start()
    for _ in sys.stdin:
        try:
            connection = dial(address, client, authorize_id(DB))
            leaf = connection.get_peer_certificate(as_cryptography=True)
            seen = [connection.recv(200).decode(), leaf.issuer.rfc4514_string(), subject_by_pyjwt(east, west)]
            connection.close()
        except Exception as error:  # noqa: BLE001
            seen = [repr(error)]
        print(json.dumps(seen), flush=True)
    os._exit(0)


main(*sys.argv[1:])
