-- Reservations: the same step as ledger_step in ledger.c, which explains them. See run.lua for the whole script.
--
-- A bucket's ledger is a hash. The field `total` has the sum of the live reservations, and when to add it up
-- again. Each other field is a charge's name, and holds its reservation or, when it was charged without one, a
-- receipt. Only Redis needs receipts, because only Redis can be sent a charge twice.

local ledger_step, write_ledgers
if has_ledgers == 1 then
  local RESERVATION, RECEIPT, RECEIPT_SIZE, LEASE, KEPT = '<I7I7I7I7', '<I7', 7, 15e6, 86400e6

  -- By the ledger's key: its `total` as stored; and the new values of its fields, with false for one to remove.
  -- `total` is always among those, and is written only if it has changed.
  local stored_totals, all_changes = {}, {}

  -- The total with one reservation added, or taken away if `sign` is -1.
  local function add(used, extra, sign, amount, fraction, window, ends, period, lingers, denominator)
    if ends == 0 then
      used, extra = used + sign * amount, extra + sign * fraction
      if extra >= denominator then used, extra = used + 1, extra - denominator end
      if extra < 0 then used, extra = used - 1, extra + denominator end
      if used < 0 then return 0, 0 end
    elseif window > now then
      used = used + sign * amount
    elseif lingers > 0 and window == ends - period then
      extra = extra + sign * amount
    end
    return used < 0 and 0 or used > 4e15 and 4e15 or used, extra < 0 and 0 or extra
  end

  -- Adds the total up again, and forgets what lapsed long ago. Returns when to do so next, and the total.
  local function review(ledger, changes, ends, period, lingers, denominator)
    local review_at, used, extra = ends > 0 and math.min(ends, now + LEASE) or now + LEASE, 0, 0
    local fields = call('HGETALL', ledger)
    for i = 1, #fields, 2 do
      local field, entry = fields[i], fields[i + 1]
      local lasts = field ~= 'total' and unpack_from(RECEIPT, entry)
      if lasts and lasts + KEPT <= now then
        changes[field] = false
      elseif lasts and lasts > now and #entry > RECEIPT_SIZE then
        local _, amount, fraction, window = unpack_from(RESERVATION, entry)
        if lasts > now + LEASE then changes[field] = pack(RESERVATION, now + LEASE, amount, fraction, window) end
        used, extra = add(used, extra, 1, amount, fraction, window, ends, period, lingers, denominator)
        review_at = math.min(review_at, lasts)
      end
    end
    return (used > 0 or extra > 0) and review_at or now + LEASE, used, extra
  end

  -- As counter_step, but its reply ends with the total that is reserved afterwards.
  ledger_step = function(key, value, charge, admitted, refused_here, ends, action, on_refusal, cost, allowance, period,
                         lingers, block_for, cost_fraction, allowance_fraction, denominator, refund_window, delivery)
    local TOTAL, NO_TOTAL = '<I7I7I7', '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
    local TAKE, FORCE, READ, RELEASE, RESERVE, SETTLE, REFUND, RENEW = 0, 2, 3, 6, 8, 9, 10, 11 -- as enum charge_action
    local RESENT, WITH_RECEIPT = 1, 2 -- as enum delivery
    local ledger, name = key .. ':r', ARGV[4]:sub(32 * charge - 31, 32 * charge - 16)
    local changes = all_changes[ledger]
    if not changes then
      changes = {total = call('HGET', ledger, 'total'), [name] = nil} -- made with room for the charge's field
      stored_totals[ledger], all_changes[ledger] = changes.total, changes
    end

    local review_at, used, extra = now + LEASE, 0, 0
    if changes.total then review_at, used, extra = unpack_from(TOTAL, changes.total) end
    if review_at <= now or review_at > now + LEASE then
      review_at, used, extra = review(ledger, changes, ends, period, lingers, denominator)
      changes.total = (used > 0 or extra > 0) and pack(TOTAL, review_at, used, extra)
    end

    local is_receipt, lasts, amount, fraction, window
    if action == SETTLE or action == RENEW or delivery == WITH_RECEIPT then
      local entry = changes[name]
      if entry == nil then entry = call('HGET', ledger, name) end
      if entry and #entry == RECEIPT_SIZE then
        is_receipt = unpack_from(RECEIPT, entry) + KEPT > now
      elseif entry then
        lasts, amount, fraction, window = unpack_from(RESERVATION, entry)
        if lasts + KEPT <= now then lasts = nil end
      end
    end

    local step, least_used, least_extra, refund, refund_fraction = action, used, extra
    if action == RESERVE then
      step = TAKE
    elseif action == RENEW or action == RELEASE or is_receipt
        or action == SETTLE and delivery == RESENT and not lasts then
      step = READ
      if action == RELEASE then changes[name] = false end
      if action == RENEW and lasts and lasts > now then
        changes[name] = pack(RESERVATION, now + LEASE, amount, fraction, window)
      end
    elseif action == SETTLE or action == REFUND or action == FORCE then
      step = FORCE
      if action == REFUND then
        refund, refund_fraction, refund_window = cost, cost_fraction, refund_window > 0 and refund_window or ends
        cost, cost_fraction = 0, 0
      elseif lasts then
        refund, refund_fraction, refund_window = amount, fraction, window
        if lasts > now then
          used, extra = add(used, extra, -1, amount, fraction, window, ends, period, lingers, denominator)
          changes.total = (used > 0 or extra > 0) and pack(TOTAL, review_at, used, extra)
        end
      end
      if lasts or delivery == WITH_RECEIPT then changes[name] = delivery == WITH_RECEIPT and pack(RECEIPT, now) end
    end

    local record, had_room, write = counter_step(value, now, admitted, refused_here, least_used, least_extra, refund,
        refund_fraction, ends, step, on_refusal, cost, allowance, period, lingers, block_for, cost_fraction,
        allowance_fraction, denominator, refund_window)
    if action == RESERVE and had_room and admitted then
      used, extra = add(used, extra, 1, cost, cost_fraction, ends, ends, period, lingers, denominator)
      if ends > 0 and ends < review_at then review_at = ends end
      set(changes, name, pack(RESERVATION, now + LEASE, cost, cost_fraction, ends))
      set(changes, 'total', (used > 0 or extra > 0) and pack(TOTAL, review_at, used, extra))
    end
    return record .. (changes.total or NO_TOTAL), had_room, write, record
  end

  write_ledgers = function()
    local MOST_ARGUMENTS = 1000
    local added, removed, expiry = {false, false, false, false}, {false, false}
    for ledger, changes in next, all_changes do
      if changes.total == stored_totals[ledger] then changes.total = nil end
      local adds, removes = 0, 0
      for field, value in next, changes do
        if value then
          added[adds + 1], added[adds + 2], adds = field, value, adds + 2
        else
          removed[removes + 1], removes = field, removes + 1
        end
      end
      for last = adds, 1, -MOST_ARGUMENTS do
        call('HSET', ledger, unpack(added, last > MOST_ARGUMENTS and last - MOST_ARGUMENTS + 1 or 1, last))
      end
      if adds > 0 then
        expiry = expiry or format('%d', ceil((now + LEASE + KEPT) / 1000))
        call('PEXPIREAT', ledger, expiry)
      end
      for last = removes, 1, -MOST_ARGUMENTS do
        call('HDEL', ledger, unpack(removed, last > MOST_ARGUMENTS and last - MOST_ARGUMENTS + 1 or 1, last))
      end
    end
  end
end
