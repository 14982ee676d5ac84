# Samples for `ifmatch policy drill`, cut down to the fields that the policy reads.
settings:
  url: http://127.0.0.1:1
  modes: [test]

reads:
  GET /balance:
    body: { object: balance, livemode: false }
  GET /customers/cus_B2:
    body: { object: customer, id: cus_B2, email: dana@example.com, name: null, balance: 0, livemode: false }
  GET /charges/ch_C3:
    body:
      object: charge
      id: ch_C3
      status: succeeded
      captured: true
      disputed: false
      amount_captured: 5000
      amount_refunded: 0
      currency: eur
      customer: cus_B2
      description: null
      livemode: false
  GET /subscriptions/sub_D4:
    body: &subscription
      object: subscription
      id: sub_D4
      customer: cus_B2
      status: active
      livemode: false
      items: { data: [{ quantity: 1, price: { id: price_E5 } }] }
  GET /subscriptions?customer=cus_B2:
    body: { data: [*subscription], has_more: false }

actions:
  refund_charge:
    args: { mode: test, id: ch_C3, amount: 1200 }
    request: POST /refunds charge=ch_C3 amount=1200
    answer:
      body: { id: re_F6, status: pending }
    after:
      GET /refunds/re_F6: { body: { id: re_F6, status: succeeded } }
    cases:
      - name: more than is left
        args: { amount: 5001 }
        expect: requirement_failed
      - name: refunded by hand after the approval
        later:
          GET /charges/ch_C3: { body: { amount_refunded: 1200 } }
        expect: stale
      - name: the key is a live one
        reads:
          GET /balance: { body: { livemode: true } }
        expect: wrong_identity

  cancel_subscription:
    args: { mode: test, customer: cus_B2, id: sub_D4 }
    after:
      GET /subscriptions/sub_D4: { body: { status: canceled } }

  delete_customer:
    args: { mode: test, id: cus_B2 }
    after:
      GET /customers/cus_B2: { body: { deleted: true } }
