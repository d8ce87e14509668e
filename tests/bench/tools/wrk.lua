-- Sends the requests of many callers, in turn, and reports in JSON.
-- Arguments: TEMPLATE_FILE VALUES_FILE CALLERS STOP_AFTER
-- In the template, <caller> is the caller's number, <group> a tenth of it, and <value> a line of the values.
local ffi = require "ffi"
ffi.cdef "int getpid(void); int kill(int pid, int signal);"

local SIGINT, MOST_PREPARED = 2, 10000
local STRIDE = 7919 -- a prime: neighbours in time are not neighbours in number, and all get their turn
local template, callers, stop_after
local values, prepared, sent = {}, {}, -1

local function build(caller)
    return (template:gsub("<(%l+)>", {
        caller = ("%08d"):format(caller),
        group = math.floor(caller / 10),
        value = values[caller % #values + 1],
    }))
end

function init(arguments)
    template = assert(io.open(arguments[1])):read("*a")
    for line in io.lines(arguments[2]) do values[#values + 1] = line end
    callers, stop_after = tonumber(arguments[3]), tonumber(arguments[4])
    if callers <= MOST_PREPARED then
        for caller = 0, callers - 1 do prepared[caller] = build(caller) end
    end
end

-- wrk calls this once before the load, to count the requests in it: hence the start from -1.
function request()
    local caller = sent * STRIDE % callers
    sent = sent + 1
    if sent == stop_after then
        wrk.thread:stop()
        ffi.C.kill(ffi.C.getpid(), SIGINT)
    end
    return prepared[caller] or build(caller)
end

function done(summary, latency)
    local errors = summary.errors
    print(('{"answers": %d, "refusals": %d, "errors": %d, "seconds": %f, "p50": %d, "p99": %d}'):format(
        summary.requests, errors.status, errors.connect + errors.read + errors.write + errors.timeout,
        summary.duration / 1e6, latency:percentile(50), latency:percentile(99)))
end
