"""What Python's statements mean in Warp.

dialect      Warp's answers to the questions that the front end asks; `subscripts` and `callees` have some of them
variables    what a name holds when it changes at run time; `states` finds those that hold random states
references   `wp.ref`, and the other arguments that a call stores to
operators    a user's own `+` and `*`
static       `wp.static`, and which loops are unrolled
functions    `@wp.func`, with overloads; `gradients` has `@wp.func_grad`
derivatives  `wp.grad`
"""
