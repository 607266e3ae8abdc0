# accelerate launch --config_file scripts/multi_gpu.yaml --num_processes GPUS -m hf_bert_blend train DATA -o DIR
# It sets no precision, so that each GPU gets the one that it has.
# For several machines, also give --num_machines, --machine_rank and --main_process_ip on each.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
machine_rank: 0
num_machines: 1
rdzv_backend: static
same_network: true
use_cpu: false
