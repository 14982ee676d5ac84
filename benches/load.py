"""Load from wrk, with every answer checked."""

import time
from dataclasses import dataclass
from pathlib import Path

from servers import KEY, Ifmatch, Server, output

COUNTING = """
good, bad, threads = 0, 0, {}
function setup(thread) table.insert(threads, thread); thread:set("caller", #threads) end
function done(summary, latency)
  local failed = summary.errors.connect + summary.errors.read + summary.errors.write + summary.errors.timeout
  for _, thread in ipairs(threads) do good, failed = good + thread:get("good"), failed + thread:get("bad") end
  print(good, failed, latency:percentile(50))
end
"""
READ = """
function response(status, _, body)
  if status == 200 and body:find("row-019", 1, true) then good = good + 1 else bad = bad + 1 end
end
"""
# Each caller has a thing of its own, and proposes and confirms by turns.
GUARDED = """
function request()
  local confirm = code and ',"confirm":"' .. code .. '"' or ""
  return wrk.format("POST", nil, nil, '{"args":{"account":"main","id":"' .. caller .. '"}' .. confirm .. "}")
end
function response(status, _, body)
  code = body:match('"confirm":"(.-)"')
  if status == 200 then good = good + 1 elseif not code then bad = bad + 1 end
end
"""
# Under a grant, the first call carries the change out.
GRANTED = """
function request() return wrk.format("POST", nil, nil, '{"args":{"account":"main","id":"' .. caller .. '"}}') end
function response(status) if status == 200 then good = good + 1 else bad = bad + 1 end end
"""
# What a guarded change asks of the provider: propose, re-read, send and inspect.
FORWARDED = """
step = 0
function request()
  if step == 4 then return wrk.format("PATCH", "/things/" .. caller, {["If-Match"] = '"1"'}, '{"state":"stopped"}') end
  return wrk.format("GET", (step == 0 or step == 2) and "/accounts/main" or "/things/" .. caller)
end
function response(status)
  step = (step + 1) % 6
  if status > 204 then bad = bad + 1 elseif step == 0 then good = good + 1 end
end
"""


@dataclass
class Run:
    count: int
    cpu_micros: float
    median_micros: float


def reads(server: Server, connections: int, seconds: int) -> Run:
    if isinstance(server, Ifmatch):
        post = """wrk.method, wrk.body = "POST", '{"args":{"account":"main"}}'"""
        return drive(server, "/v1/operations/bench.get_report", post + READ, ["-t1", f"-c{connections}"], seconds)
    return drive(server, "/report?account=main", READ, ["-t1", f"-c{connections}"], seconds)


def changes(server: Server, seconds: int) -> Run:
    script = GUARDED if isinstance(server, Ifmatch) else FORWARDED
    return drive(server, "/v1/operations/bench.stop_thing", script, ["-t64", "-c64"], seconds)


def granted_changes(server: Server, seconds: int) -> Run:
    script = GRANTED if isinstance(server, Ifmatch) else FORWARDED
    return drive(server, "/v1/operations/bench.stop_thing_if_approved", script, ["-t64", "-c64"], seconds)


def drive(server: Server, path: str, script: str, shape: list[str], seconds: int) -> Run:
    token = server.session if isinstance(server, Ifmatch) else KEY if server.name == "provider" else "none"
    Path("load.lua").write_text(f'{COUNTING} wrk.headers.Authorization = "Bearer {token}"\n{script}')
    before = server.cpu_seconds()
    report = output("wrk", *shape, f"-d{seconds}s", "--timeout", "30s", "-s", "load.lua", server.url + path)
    # Logs are written a little later, and that work counts too.
    time.sleep(0.3)
    good, bad, median = (float(number) for number in report.splitlines()[-1].split())
    if bad or not good:
        raise SystemExit(f"{server.name} gave {bad:.0f} wrong answers and {good:.0f} right ones")
    return Run(int(good), (server.cpu_seconds() - before) * 1e6 / good, median)
