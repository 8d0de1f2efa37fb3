import os
import signal
import subprocess
import sys

import httpx

from tests.services import until


def test_the_live_demo_has_incidents_to_look_at_and_leaves_nothing_behind(tmp_path):
    words, variables = [sys.executable, "-m", "stream_anomaly", "demo", "--live"], {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(words, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as demo:
        try:
            link = next(line for line in demo.stdout if "#code=" in line).split()[-1]
            url, _, code = link.partition("#code=")
            api = httpx.Client(base_url=f"{url}api", timeout=120, trust_env=False)
            session = api.post("session", headers={"authorization": f"Bearer {code}"}).json()["session"]
            api.headers["authorization"] = f"Bearer {session}"

            def firing():
                return {own["labels"]["section"]: own for own in api.get("incidents?status=open").json()}

            until(lambda: firing().keys() >= {"home", "search"}, 600)
            cause, whole = api.get(f"incidents/{firing()['home']['incident']}").json()["charts"]
            assert (cause["name"], whole["name"]) == ("country=NL", "the whole")
            values = api.get(f"series/{cause['series']}").json()["value"]
            assert values[0] > 0 == values[-1]
        finally:
            demo.send_signal(signal.SIGHUP)
    assert demo.returncode == 0 and not list(tmp_path.iterdir())
