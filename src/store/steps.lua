-- The store's atomic steps, for a batch of calls. steps.c holds the same steps for the memory store, and a
-- differential test keeps the two equal: change both or neither. rule.h explains rules and records.
--
--   now      microseconds, from the client's prelude
--   KEYS     the batch's buckets, each once
--   ARGV[2]  its rules, packed; a concurrency rule is followed by the names of its slot and its job
--   ARGV[3]  its plan, in 16-bit numbers: for each call its size, then a rule and a key for each charge
--   reply    `now`, then for each charge the record that its step left
--
-- Numbers are whole and below 2^53, so doubles hold them exactly. Redis refuses a script for lack of memory
-- at its first write or not at all, so a batch is never half applied.

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack

-- As enum algorithm and enum charge_action.
local GCRA, SLIDING_WINDOW, CONCURRENCY = 0, 2, 3
local TAKE, CHECK, FORCE, READ, RESET, UNBLOCK, RELEASE, ASSIGN = 0, 1, 2, 3, 4, 5, 6, 7

-- A record is a tag, `at`, `used` and `extra`. One string is both the stored value and the reply, so the tag
-- also says whether the last step had room.
local RECORD, RECORD_SIZE, TAG, HAD_ROOM, BLOCKED = '<Hddd', 26, 0xCA00, 1, 2
local STEP_MAX, DAY = 4e15, 86400e6

-- A GCRA key's expiry moves in grains, because a write that leaves it alone costs half as much.
local GRAIN = 2e6

local stored = call('MGET', unpack(KEYS))
local values = {unpack(stored)}
local expiries = {} -- of the keys that need a new one

local function window_end(period, months)
  if months == 0 then
    local first_monday = period % (7 * DAY) == 0 and 4 * DAY or 0
    return now - (now - first_monday) % period + period
  end
  local floor = math.floor
  -- Months count from the January of year 0. A year that starts in March has its leap day last.
  local function start_of(month)
    local year = floor((month - 2) / 12)
    local days = year * 365 + floor(year / 4) - floor(year / 100) + floor(year / 400)
    return (days + floor((153 * ((month - 2) % 12) + 2) / 5) - 719468) * DAY
  end
  local month = 1970 * 12 + floor(now / DAY / 30.436875) - 1
  while start_of(month + 1) <= now do month = month + 1 end
  return start_of(month - month % months + months)
end

-- Whether a * b <= c * d. Rounding keeps the order of unequal products; for the rest, Dekker's method gives
-- what each one lost.
local function product_at_most(a, b, c, d)
  if a * b ~= c * d then return a * b < c * d end
  local function halves(x)
    local scaled = x * (2 ^ 27 + 1)
    local high = scaled - (scaled - x)
    return high, x - high
  end
  local function rounding_error(x, y)
    local x_high, x_low = halves(x)
    local y_high, y_low = halves(y)
    return x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low
  end
  return rounding_error(a, b) <= rounding_error(c, d)
end

-- A step takes a key's index, whether its call is admitted so far, and whether it is known to be the charge
-- that refuses. It returns the record, and whether it refuses.

-- GCRA and the windows. They change `values` and `expiries`, which are written once, at the end.
local function counter_step(algorithm, action, gates, count_refused, months, block_for, period, cost,
                            allowance, cost_fraction, allowance_fraction, denominator)
  local ends = algorithm ~= GCRA and window_end(period, months)
  local weighs = algorithm == SLIDING_WINDOW
  local always_takes = action == FORCE or action == TAKE and count_refused == 1

  return function(key, admitted, refused_here)
    local value, tag, at, used, extra = values[key], 0, 0, 0, 0
    if value and #value == RECORD_SIZE then tag, at, used, extra = unpack_from(RECORD, value) end
    tag = tag - TAG
    if not (tag >= 0 and tag <= BLOCKED and at >= 0 and at <= 2 ^ 53
            and used >= 0 and used <= STEP_MAX and extra >= 0 and extra <= STEP_MAX) then
      tag, at, used, extra = 0, 0, 0, 0
    end

    local blocked, had_room, changed, expiry = tag == BLOCKED, false, false, nil
    if blocked then
      if at > now + block_for then at, expiry, changed = now + block_for, now + block_for, true end
      if at <= now then blocked, at, used, extra = false, 0, 0, 0 end
    end

    if not blocked then
      local was_full_at = at + used
      if ends then
        if at ~= ends then
          if at > ends then changed = true else used, extra = 0, weighs and at == ends - period and used or 0 end
          at, expiry = ends, weighs and ends + period or ends
        end
        had_room = used <= allowance
                   and (extra == 0 or product_at_most(extra, at - now, allowance - used, period))
      else
        if at > now then changed = true
        elseif was_full_at < now then used, extra = 0, 0
        else used = was_full_at - now end
        at = now
        had_room = used < allowance or used == allowance and extra <= allowance_fraction
      end
      if refused_here then had_room = false end

      if always_takes or had_room and admitted and action == TAKE then
        used, extra, changed = used + cost, extra + cost_fraction, true
        if not ends and extra >= denominator then used, extra = used + 1, extra - denominator end
        if used > STEP_MAX then used = STEP_MAX end
      end
      if not had_room and block_for > 0 and action <= CHECK then
        blocked, at, expiry, changed = true, now + block_for, now + block_for, true
      elseif not ends then
        local grain = now + used - (now + used) % GRAIN
        if was_full_at < grain or was_full_at >= grain + GRAIN then expiry = grain + 2 * GRAIN end
      end
    end
    if action >= RESET and (action == RESET or action == UNBLOCK and blocked) then
      blocked, at, used, extra, changed = false, 0, 0, 0, true
    end

    value = pack(RECORD, TAG + (blocked and BLOCKED or had_room and HAD_ROOM or 0), at, used, extra)
    if changed and action ~= READ then
      values[key] = (used > 0 or extra > 0 or blocked) and value
      if expiry then expiries[key] = expiry end
    end
    return value, not had_room and gates == 1
  end
end

-- Concurrency: a sorted set of holders, and perhaps a block, each scored by its end. It writes at once, so it
-- comes with a function that takes back a gate's write.
local function slots_step(action, gates, block_for, longest, cost, allowance, hold_for, slot, job)
  local name, added

  local function add(member, ends)
    call('ZADD', name, ends, member)
    call('PEXPIREAT', name, math.ceil(call('ZRANGE', name, -1, -1, 'WITHSCORES')[2] / 1000))
    return member
  end

  local function blocked_until()
    local ends = tonumber(call('ZSCORE', name, 'block'))
    if ends and ends > now + block_for then
      ends = block_for > 0 and now + block_for or nil
      if ends then add('block', ends) else call('ZREM', name, 'block') end
    end
    return ends
  end

  local function step(key, admitted, refused_here)
    name, added = KEYS[key], nil
    local purged = redis.pcall('ZREMRANGEBYSCORE', name, '-inf', now)
    if type(purged) == 'table' then
      if not purged.err:find('WRONGTYPE') then error(purged) end
      call('DEL', name)
    end
    local block = blocked_until()
    local had_room = not block and not refused_here and call('ZCARD', name) <= allowance

    if not had_room and action == TAKE then
      for _, member in ipairs(call('ZRANGEBYSCORE', name, now + longest + 1, '+inf')) do
        if member ~= 'block' then add(member, now + longest) end
      end
    end
    if not had_room and not block and block_for > 0 and action <= CHECK then
      block = now + block_for
      added = add('block', block)
    elseif cost > 0 and (action == FORCE or action == TAKE and had_room and admitted) then
      added = add(slot, now + hold_for)
    elseif action == RELEASE or action == ASSIGN then
      had_room = call('ZREM', name, slot) == 1
      if action == ASSIGN then add(job, now + hold_for) end
    elseif action == RESET or action == UNBLOCK then
      if action == RESET then call('DEL', name) else call('ZREM', name, 'block') end
      block = nil
    end

    local tag = TAG + (block and BLOCKED or 0) + (had_room and HAD_ROOM or 0)
    local held = call('ZCARD', name) - (block and 1 or 0)
    return pack(RECORD, tag, block or 0, held, 0), not had_room and gates == 1
  end

  return step, function() if added then call('ZREM', name, added) end end
end

local steps, undo = {}, {}
do
  local rules, at = ARGV[2], 1
  while at <= #rules do
    local index = #steps + 1
    if rules:byte(at) == CONCURRENCY then
      steps[index], undo[index] = slots_step(unpack_from('<xBBdddddc16c16', rules, at))
      at = at + 75
    else
      steps[index] = counter_step(unpack_from('<BBBBdddddddd', rules, at))
      at = at + 68
    end
  end
end

-- A call's gates come first, and are charged on the chance that all have room. If one has not, what the call
-- did is taken back, and it is run again as refused.
local plan = {unpack_from('<' .. string.rep('H', #ARGV[3] / 2), ARGV[3])}
local replies, replied, start = {pack('<d', now)}, 1, 1
local old_values, old_expiries = {}, {}
local plan_end = #plan -- struct.unpack adds a last value, its position
while start < plan_end do
  local size = plan[start]
  if size == 1 then
    replies[replied + 1] = steps[plan[start + 1]](plan[start + 2], true, false)
  else
    local position, refuser = 1, nil
    while position <= size do
      local key = plan[start + 2 * position]
      old_values[position], old_expiries[position] = values[key], expiries[key]
      local record, refuses = steps[plan[start + 2 * position - 1]](key, not refuser, position == refuser)
      replies[replied + position] = record
      if refuses and not refuser then
        refuser = position
        if position > 1 then
          for back = position, 1, -1 do
            local rule, back_key = plan[start + 2 * back - 1], plan[start + 2 * back]
            values[back_key], expiries[back_key] = old_values[back], old_expiries[back]
            if undo[rule] then undo[rule]() end
          end
          position = 0
        end
      end
      position = position + 1
    end
  end
  start, replied = start + 1 + 2 * size, replied + size
end

-- Turning a number into an argument costs nearly as much as the write, and a batch has few distinct expiries.
local milliseconds = {}
for key = 1, #values do
  local value, expiry = values[key], expiries[key]
  if value ~= stored[key] then
    if not value then
      call('DEL', KEYS[key])
    elseif expiry then
      milliseconds[expiry] = milliseconds[expiry] or string.format('%d', math.ceil(expiry / 1000))
      call('SET', KEYS[key], value, 'PXAT', milliseconds[expiry])
    else
      call('SETRANGE', KEYS[key], '0', value)
    end
  end
end
return table.concat(replies)
