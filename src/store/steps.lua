-- The store's atomic steps, for a batch of calls. steps.c holds the same steps for the memory store, and a
-- differential test keeps the two equal: change both or neither. rule.h explains rules and records.
--
--   now      microseconds, from the client's prelude
--   KEYS     the batch's buckets, each once
--   ARGV[2]  its rules, packed
--   ARGV[3]  its plan, in bytes: for each call its size and how many gates it has, then each charge's rule and key
--   ARGV[4]  32 bytes for each charge up to the last concurrency one: the names of its slot and its job
--   reply    for each charge the record that its step left, then `now`
--
-- Numbers are whole and below 2^53, so doubles hold them exactly. Redis refuses a script for lack of memory
-- at its first write or not at all, so a batch is never half applied.
--
-- All of this file runs for each batch, and each variable that a function borrows from outside costs an
-- allocation. So constants stand as near to their use as they can.

-- A record is a tag, `at`, `used` and `extra`. One string is both the stored value and the reply, so the tag
-- also says whether the last step had room.
local RECORD, NO_ROOM, HAD_ROOM, BLOCKED = '<HI7I7I7', 0xCA00, 0xCA01, 0xCA02

local call, pack, unpack_from, keys = redis.call, struct.pack, struct.unpack, KEYS
local stored = call('MGET', unpack(keys))
local values = {unpack(stored)}
local expiries = {} -- of the keys that need a new one

local function window_end(period, months)
  local DAY = 86400e6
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

-- A step takes its charge's number, its key's, whether its call is admitted so far, and whether it is known to
-- be the charge that refuses. It returns the record, and whether it had room.

-- GCRA and the windows. They change `values` and `expiries`, which are written once, at the end.
local function counter_step(algorithm, action, count_refused, months, block_for, period, cost, allowance,
                            cost_fraction, allowance_fraction, denominator)
  local GCRA, SLIDING_WINDOW = 0, 2 -- as enum algorithm
  local TAKE, CHECK, FORCE, READ, RESET, UNBLOCK = 0, 1, 2, 3, 4, 5 -- as enum charge_action
  local ends = algorithm ~= GCRA and window_end(period, months)
  local weighs = algorithm == SLIDING_WINDOW
  local takes, always_takes = action == TAKE, action == FORCE or action == TAKE and count_refused == 1
  local may_block = block_for > 0 and action <= CHECK
  local writes, resets, unblocks = action ~= READ, action == RESET, action == UNBLOCK

  return function(_, key, admitted, refused_here)
    local RECORD_SIZE, value, tag, at, used, extra = 23, values[key]
    if value and #value == RECORD_SIZE then tag, at, used, extra = unpack_from(RECORD, value) end

    -- A short cut for the commonest step: one more admitted to a window that is under way.
    if at == ends and tag == HAD_ROOM and admitted and takes and used <= allowance and extra == 0 then
      value = pack(RECORD, tag, at, used + cost, 0)
      values[key] = value
      return value, true
    end

    local blocked, had_room, changed, expiry = false
    if tag ~= HAD_ROOM and tag ~= NO_ROOM then
      if tag == BLOCKED and at > now + block_for then
        at, expiry, changed = now + block_for, now + block_for, true
      end
      blocked = tag == BLOCKED and at > now
      if not blocked then at, used, extra = 0, 0, 0 end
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
        if was_full_at < now then used, extra = 0, 0
        elseif at > now then changed = true
        else used = was_full_at - now end
        at = now
        had_room = used < allowance or used == allowance and extra <= allowance_fraction
      end
      if refused_here then had_room = false end

      if always_takes or had_room and admitted and takes then
        local STEP_MAX = 4e15
        used, extra, changed = used + cost, extra + cost_fraction, true
        if not ends and extra >= denominator then used, extra = used + 1, extra - denominator end
        if used > STEP_MAX then used = STEP_MAX end
      end
      if may_block and not had_room then
        blocked, at, expiry, changed = true, now + block_for, now + block_for, true
      elseif changed and not ends then
        -- A GCRA key's expiry moves in grains, because a write that leaves it alone costs half as much.
        local GRAIN, full_at = 2e6, at + used
        local grain = full_at - full_at % GRAIN
        if was_full_at < grain or was_full_at >= grain + GRAIN then expiry = grain + 2 * GRAIN end
      end
    end
    if resets or blocked and unblocks then blocked, at, used, extra, changed = false, 0, 0, 0, true end

    value = pack(RECORD, blocked and BLOCKED or had_room and HAD_ROOM or NO_ROOM, at, used, extra)
    if changed and writes then
      values[key] = (used > 0 or extra > 0 or blocked) and value
      if expiry then expiries[key] = expiry end
    end
    return value, had_room
  end
end

-- Concurrency: a sorted set of holders, and perhaps a block, each scored by its end. It writes at once, so it
-- comes with a function that takes back a gate's write.
local function slots_step(action, block_for, longest, cost, allowance, hold_for)
  local TAKE, CHECK, FORCE, RESET, UNBLOCK, RELEASE, ASSIGN = 0, 1, 2, 4, 5, 6, 7 -- as enum charge_action
  local name, size -- the set in hand, and how many members it has
  local added = {} -- by charge: the member that it put there

  -- Redis is slow to turn a number into an argument, and some versions write a round one with an exponent.
  local written = {}
  local function digits(number)
    written[number] = written[number] or string.format('%d', number)
    return written[number]
  end

  local function add(member, ends)
    size = size + call('ZADD', name, digits(ends), member)
    local last = size == 1 and ends or call('ZRANGE', name, '-1', '-1', 'WITHSCORES')[2]
    call('PEXPIREAT', name, digits(math.ceil(last / 1000)))
    return member
  end

  local function remove(member)
    local removed = size > 0 and call('ZREM', name, member) == 1
    if removed then size = size - 1 end
    return removed
  end

  local function open(key)
    name, size = keys[key], redis.pcall('ZCARD', keys[key])
    if type(size) == 'table' then
      if not size.err:find('WRONGTYPE') then error(size) end
      call('DEL', name)
      size = 0
    end
    if size > 0 then size = size - call('ZREMRANGEBYSCORE', name, '-inf', digits(now)) end
  end

  local function blocked_until()
    local ends = size > 0 and tonumber(call('ZSCORE', name, 'block'))
    if ends and ends > now + block_for then
      ends = block_for > 0 and now + block_for
      if ends then add('block', ends) else remove('block') end
    end
    return ends
  end

  local function step(charge, key, admitted, refused_here)
    local slot, job = unpack_from('c16c16', ARGV[4], 32 * charge - 31)
    open(key)
    local block = blocked_until()
    local had_room = not block and not refused_here and size <= allowance

    if not had_room and action == TAKE then
      for _, member in ipairs(call('ZRANGEBYSCORE', name, digits(now + longest + 1), '+inf')) do
        if member ~= 'block' then add(member, now + longest) end
      end
    end
    if not had_room and not block and block_for > 0 and action <= CHECK then
      block = now + block_for
      added[charge] = add('block', block)
    elseif cost > 0 and (action == FORCE or action == TAKE and had_room and admitted) then
      added[charge] = add(slot, now + hold_for)
    elseif action == RELEASE or action == ASSIGN then
      had_room = remove(slot)
      if action == ASSIGN then add(job, now + hold_for) end
    elseif action == RESET then
      call('DEL', name)
      size, block = 0, nil
    elseif action == UNBLOCK then
      remove('block')
      block = nil
    end

    local tag = NO_ROOM + (block and BLOCKED - NO_ROOM or 0) + (had_room and HAD_ROOM - NO_ROOM or 0)
    return pack(RECORD, tag, block or 0, size - (block and 1 or 0), 0), had_room
  end

  return step, function(charge, key) if added[charge] then call('ZREM', keys[key], added[charge]) end end
end

local steps, undo = {}, {}
do
  local CONCURRENCY, rules, at, index = 3, ARGV[2], 1, 1
  while at <= #rules do
    if rules:byte(at) == CONCURRENCY then
      steps[index], undo[index] = slots_step(unpack_from('<xBddddd', rules, at))
      at = at + 42
    else
      steps[index] = counter_step(unpack_from('<BBBdddddddd', rules, at))
      at = at + 67
    end
    index = index + 1
  end
end

-- A call's gates come first, and are charged on the chance that all have room. If one has not, what the call
-- did is taken back, and it is run again as refused.
local plan = {ARGV[3]:byte(1, -1)}
local replies, old_values, old_expiries = {}, {}, {}
local start, plan_end, replied = 1, #plan, 0
while start < plan_end do
  local size = plan[start]
  if size == 1 then
    replied = replied + 1
    replies[replied] = steps[plan[start + 2]](replied, plan[start + 3], true)
    start = start + 4
  else
    local gates, position, at, refuser = plan[start + 1], 1, start + 2, nil
    while position <= size do
      local key = plan[at + 1]
      if position <= gates then old_values[position], old_expiries[position] = values[key], expiries[key] end
      local record, had_room = steps[plan[at]](replied + position, key, not refuser, position == refuser)
      replies[replied + position] = record
      if not had_room and not refuser and position <= gates then
        refuser = position
        if position > 1 then
          for back = position, 1, -1 do
            local rule, back_key = plan[start + 2 * back], plan[start + 2 * back + 1]
            values[back_key], expiries[back_key] = old_values[back], old_expiries[back]
            if undo[rule] then undo[rule](replied + back, back_key) end
          end
          position, at = 0, start
        end
      end
      position, at = position + 1, at + 2
    end
    start, replied = at, replied + size
  end
end

-- Turning a number into an argument costs nearly as much as the write, and a batch has few distinct expiries.
local milliseconds = {}
for key = 1, #keys do
  local value = values[key]
  if value ~= stored[key] then
    local expiry = expiries[key]
    if not value then
      call('DEL', keys[key])
    elseif expiry then
      milliseconds[expiry] = milliseconds[expiry] or string.format('%d', math.ceil(expiry / 1000))
      call('SET', keys[key], value, 'PXAT', milliseconds[expiry])
    else
      call('SETRANGE', keys[key], '0', value)
    end
  end
end
replies[replied + 1] = pack('<I7', now)
return table.concat(replies)
