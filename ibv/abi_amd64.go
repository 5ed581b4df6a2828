package ibv

const mutexBytes = 40 // pthread_mutex_t
