# ctest reads this file before it starts any test, so all of them inherit these variables.

# The compiler verifies its IR after every pass.
set(ENV{FUSEGRAD_VERIFY} 1)
