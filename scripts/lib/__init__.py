"""The modules of the commands in `scripts/`. Nothing here is run by itself.

script       what every command does: its options, its failures and its waits
network      a throwaway network of real `mirror` processes
wan          slow and lossy paths between network namespaces
experiments  scripts/attack
soak         scripts/soak
datasets     scripts/check-data
rehearsal    scripts/rehearse
teams        scripts/frameworks
chain        scripts/attack-model
"""
