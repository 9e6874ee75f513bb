# A curriculum of ever longer ropes. To see the defaults fail without it, add --set curriculum=null.
env: {id: "tightrope:Tightrope"}
curriculum:
  - {name: one step, env: {kwargs: {length: 1}}, until: {success_rate: 0.6}}
  - {name: short ropes, env: {kwargs: {length: {integer: [2, 5]}}}, until: {success_rate: 0.4}}
  - {name: any wind, env: {kwargs: {length: 8}, reset_options: {wind: {uniform: [0.5, 2]}}}, until: {steps: 3000}}
  - {name: the whole rope}
stop: {env_steps: 2e4}
