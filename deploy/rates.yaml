# An example for `gpuledger report --rates`. The prices and the payers are made up.
currency: EUR                # Or a unit of your own, such as SU.
timezone: Europe/Berlin      # For months, days and the dates below.
issuer: Platform team        # It signs the statements.

# The first rate that fits a record applies. A price is for one whole GPU for one hour.
# `where` takes what --where takes. Of one key's `=` any may hold, every `!=` must, and `*` is any text.
rates:
  - {where: [profile=1g.10gb], price: 0.45}              # With a profile, for an hour of that MIG device.
  - {where: [model=H100, spot=true], price: 1.90}
  - {where: [node=dgx-*], price: 1.20}
  - {where: [model=H100], price: 2.50, to: 2026-11-15}   # Up to the midnight that begins the 15th.
  - {where: [model=H100], price: 2.75, from: 2026-11-15}
  - {price: 1.10}                                        # Everything else.

# The first payer that fits a record pays. A budget is for one month.
payers:
  - {name: Vision, where: [namespace=vision, namespace=ml-*], budget: 14000}
  - {name: Speech, where: [namespace=speech], budget: 6000}
  - {name: Search, where: [label:team=search], budget: 5000}
  - {name: Research, where: [namespace=research], budget: 9000}
  - {name: Chemistry, where: [account=chem], budget: 4000}
  - {name: Platform}                                     # Whatever no other payer fits.
