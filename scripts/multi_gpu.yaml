# accelerate launch --config_file scripts/multi_gpu.yaml -m hf_bert_blend train DATA -o DIR
# For several machines, also give --num_machines, --machine_rank and --main_process_ip on each.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
machine_rank: 0
mixed_precision: bf16
num_machines: 1
num_processes: 2
rdzv_backend: static
same_network: true
use_cpu: false
