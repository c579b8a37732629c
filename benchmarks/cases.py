"""Every benchmark case, by name."""

import algebra_cases
import attention_cases
import product_cases
import streaming_cases
import unseen_cases
import untuned_cases

CASES = product_cases.CASES | attention_cases.CASES | streaming_cases.CASES | algebra_cases.CASES | untuned_cases.CASES
CASES |= unseen_cases.CASES
